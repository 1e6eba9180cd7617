"""Reading the sources whose axes have names, from their file or from the setting `axes`."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from undiffuse.errors import InputError
from undiffuse.files.arrays import folder, stack_folder, tiff, xarrays
from undiffuse.files.arrays.formats import input_format, open_stack, read_array
from undiffuse.files.arrays.stacks import AxisOptions, Stack, to_items
from undiffuse.files.disk.mapped import MappedArray
from undiffuse.files.gaps.declared import Marker
from undiffuse.files.items import Items
from undiffuse.files.metadata.axes import PAGE
from undiffuse.files.tables.endings import is_table

T = TypeVar("T")


def may_have_names(source: Any) -> bool:
    """Return whether a source is an xarray object, a folder, or a file that can name axes."""
    if is_table(source):
        return False
    if isinstance(source, str | os.PathLike) and os.path.exists(source):
        return os.path.isdir(source) or input_format(Path(source)).stack is not None
    return xarrays.is_xarray(source)


def _open_variables(opener: Callable[[str | None], T], key: str | None, options: AxisOptions) -> T:
    """Call `opener` with a model's variables in their training order, unless `key` names others."""
    names = (
        [each.name for each in options.learned.variables if each.name] if options.learned else []
    )
    group, slash, _ = (key or "").partition(",")[0].rpartition("/")
    stated = {name.strip().rpartition("/")[2] for name in (key or "").split(",")}
    if names and (key is None or stated == set(names)):
        with suppress(InputError):
            return opener(group + slash + ",".join(names))
    return opener(key)


def read_object(source: Any, key: str | None, options: AxisOptions, origin: str) -> Items:
    """Read the items of a DataArray or a Dataset."""
    return to_items(
        [_open_variables(partial(xarrays.stack_from_object, source, origin=origin), key, options)],
        options,
    )


def read_file(path: Path, key: str | None, options: AxisOptions) -> Items | None:
    """Read a file whose axes have names, or return None for a plain array.

    A TIFF's unnamed pages are a volume only where three axes are asked for.
    """
    if (stack := _open_variables(partial(open_stack, path), key, options)) is None:
        return None
    volume = options.stated_rank == 3 and stack.metadata.arrangement.names[:1] == (PAGE,)
    return to_items([stack], options) if stack.declared or options.axes or volume else None


def _plain_file(path: str) -> Stack:
    """Open an array without holding its file open, as a process may hold only so many."""
    decoded = read_array(Path(path))
    values: Any = decoded.values[0] if decoded.lone else decoded.values
    if isinstance(source := values.base, np.memmap):
        in_order = source.ndim and source.flags.c_contiguous
        values = (
            MappedArray(Path(path), source.offset, source.shape, source.dtype)
            if in_order
            else values.copy()
        )
    return Stack.plain(values, path, decoded.markers)


def read_folder(
    path: Path, listing: folder.Listing, key: str | None, options: AxisOptions
) -> Items | None:
    """Read a folder of stacks, or return None if each file is one plain item."""
    if all(name.lower().endswith(folder.STACKS + tiff.SUFFIXES) for name in listing.paths):
        openers = (partial(open_stack, Path(name), in_folder=True) for name in listing.paths)
        opened = (_open_variables(opener, key, options) for opener in openers)
        stacks = filter(None, opened)
        first = list(islice(stacks, stack_folder.PROBED_FILES))
        if stack_folder.is_data_set(first, options):
            return stack_folder.read(path, listing, [*first, *stacks], options)
    elif options.axes:
        return stack_folder.read(path, listing, list(map(_plain_file, listing.paths)), options)
    return None


def apply_axes(items: Items, options: AxisOptions) -> Items:
    """Divide a plain array into items by the setting `axes`, if the user gave it."""
    if not options.axes or items.metadata:
        return items
    if not isinstance(items.arrays, np.ndarray):
        raise InputError(
            f"`axes` is for one array, but the items of {items.origin} differ in shape."
        )
    if any(not isinstance(gap, Marker) or gap.rows is not None for gap in items.gaps):
        items = items.blanked()
    markers = tuple(gap for gap in items.gaps if isinstance(gap, Marker))
    values = items[0] if items.lone else np.asarray(items.arrays)
    found = to_items([Stack.plain(values, items.origin, markers)], options)
    labels = items.labels if len(found) == len(items) else None
    return replace(found, labels=labels, notices=items.notices + found.notices)
