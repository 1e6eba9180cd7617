"""Reading any source that a user gives, such as a path, an array or a Dataset, into `Items`."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from undiffuse.errors import InputError
from undiffuse.files import datasets, pairing
from undiffuse.files.arrays import agreement, folder, named_axes, xarrays
from undiffuse.files.arrays.base import Decoded
from undiffuse.files.arrays.changes import report_changes
from undiffuse.files.arrays.formats import (
    input_format,
    is_file,
    open_arrays,
    pick,
    read_array,
)
from undiffuse.files.arrays.images import settle_alpha
from undiffuse.files.arrays.resizing import resized_batch, resized_metadata
from undiffuse.files.arrays.stacks import AxisOptions
from undiffuse.files.disk.lazy import LazyItems
from undiffuse.files.disk.spool import spool
from undiffuse.files.gaps.declared import Masks, as_number, parse_markers
from undiffuse.files.gaps.extremes import Extremes
from undiffuse.files.geometry import channel_axis
from undiffuse.files.items import Items
from undiffuse.files.metadata import orientation
from undiffuse.files.metadata.arrangement import Crop
from undiffuse.files.metadata.record import Metadata


def _digits() -> Items:
    """Load scikit-learn's UCI handwritten digits (Alpaydin and Kaynak): 8 x 8, from 0 to 16."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    return Items(digits.images.astype(np.uint8), "digits", digits.target)


def _moons() -> Items:
    from sklearn.datasets import make_moons

    return Items(make_moons(20_000, noise=0.05, random_state=0)[0].astype(np.float32), "moons")


BUILT_IN: dict[str, Callable[[], Items]] = {"digits": _digits, "moons": _moons}


def _maybe_masked(values: Any) -> np.ndarray:
    """Convert a tensor or array-like to an array, and keep any masks, in nested lists too."""
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    if isinstance(values, list | tuple) and _holds_masked(values):
        return np.ma.stack([_maybe_masked(each) for each in values])
    array = np.asanyarray(values)  # A netCDF4 variable, for one, turns into a masked array.
    return array if np.ma.is_masked(array) else np.asarray(array)


def _holds_masked(values: list[Any] | tuple[Any, ...]) -> bool:
    kinds = set(map(type, values))
    if any(issubclass(kind, np.ma.MaskedArray) for kind in kinds):
        return True
    nested = (each for each in values if isinstance(each, list | tuple))
    return bool(kinds & {list, tuple}) and any(map(_holds_masked, nested))


def decoded_array(values: Any) -> Decoded:
    """Read a path, a tensor or an array-like, with its masks or fill values."""
    if isinstance(values, str | os.PathLike):
        return settle_alpha(read_array(Path(values)), keep=False)
    return Decoded(_maybe_masked(values))


def _with_mask(decoded: Decoded) -> np.ndarray:
    """Return the values with their file's fill values masked."""
    values = decoded.values
    for marker in decoded.markers:
        values = np.ma.masked_where(marker.find(0, np.asarray(values)), values, copy=False)
    return values


def _without_gaps(decoded: Decoded, name: str) -> np.ndarray:
    values = decoded.values
    causes = [str(marker) for marker in decoded.markers if marker.find(0, values).any()]
    if causes or np.ma.is_masked(values):
        cause = causes[0] if causes else "a masked value"
        raise InputError(f"There is {cause} in {name}: mend or drop it.")
    return values


def as_array(values: Any, name: str = "the data") -> np.ndarray:
    """Return a path, a tensor or an array-like as a NumPy array.

    A masked value or a file's fill value raises an InputError, which calls the array `name`.
    """
    if xarrays.is_xarray(values) and hasattr(values, "data_vars"):
        raise InputError(f"Give {name} as an array or a DataArray here, and not as a Dataset.")
    return _without_gaps(decoded_array(values), name)


def with_nan_in_gaps(values: Any, key: str | None, missing: str | float | None) -> np.ndarray:
    """Return a file's array `key`, or an array-like, with NaN for masked and missing values."""
    if isinstance(values, str | os.PathLike):
        with open_arrays(Path(values)) as arrays:
            decoded = settle_alpha(pick(arrays, key, Path(values)), keep=False)
    elif xarrays.is_xarray(values) and hasattr(values, "data_vars"):
        raise InputError("Give the data as an array or a DataArray here, and not as a Dataset.")
    else:
        decoded = decoded_array(values)
    found = _with_mask(
        replace(decoded, markers=decoded.markers + parse_markers(missing, "`missing`"))
    )
    if not np.ma.is_masked(found):
        return np.asarray(found)
    return np.ma.filled(found.astype(np.result_type(found.dtype, np.float32)), np.nan)


def _masked_array(values: Any) -> np.ndarray:
    return _with_mask(decoded_array(values))


def _read_records(records: Iterable[datasets.Record], origin: str) -> Items:
    """Read the items of a list or a Dataset once, into a temporary file."""
    labels: list[Any] = []
    masks: list[Any] = []

    def item(record: datasets.Record) -> np.ndarray:
        labels.extend([] if record.label is None else [record.label])
        masks.append(np.ma.getmask(record.values))
        return np.asarray(record.values)

    arrays = spool(map(item, records))
    gaps = (Masks(masks),) if any(mask is not np.ma.nomask for mask in masks) else ()
    own = _maybe_masked(labels) if len(labels) == len(arrays) else None
    return Items(arrays, origin, own, gaps=gaps)


def _read_collection(source: Any, parse: datasets.RecordParser, origin: str) -> Items:
    """Read a list, a Dataset or a DataLoader, and note whether its transforms are random."""
    if isinstance(source, list | tuple):
        return _read_records(map(parse, source), origin)
    dataset = datasets.open_dataset(source, parse)
    items = _read_records(dataset, origin)
    if not dataset.varies(cast(datasets.Arrays, items.arrays)):
        return items
    indexed = dataset if isinstance(dataset, datasets.IndexedDataset) else None
    return replace(items, notices=(datasets.READ_ONCE,), random_dataset=indexed)


def _items(decoded: Decoded, origin: str) -> Items:
    mask = np.ma.getmask(decoded.values)
    gaps = decoded.markers if mask is np.ma.nomask else (Masks(np.asarray(mask)),)
    return Items(
        np.asarray(decoded.values),
        origin,
        notices=report_changes({change: [0] for change in decoded.changes}, [origin]),
        gaps=gaps,
        lone=decoded.lone,
        profiles={0: decoded.profile} if decoded.lone else {},
    )


def _read_file(
    path: Path, key: str | None, labels: Any, wanted: AxisOptions, alpha: bool
) -> tuple[Items, Any]:
    """Read a file's items, and return them with `labels`, or with the file's array of that name."""
    items = None if alpha else named_axes.read_file(path, key, wanted)
    lone = items and items.metadata and items.metadata.container == "ndarray"
    if items and lone and not input_format(path).has_labels:
        return items, labels
    with open_arrays(path) as arrays:
        items = items or _items(settle_alpha(pick(arrays, key, path), alpha), str(path))
        its_name = "labels" if labels is None else labels
        if isinstance(its_name, str) and its_name in arrays:
            labels = pick(arrays, its_name, path)
    return items, labels


def _labelled(items: Items, labels: Any) -> Items:
    """Attach labels to the items: from an array, a file, a coordinate or a dict of file names."""
    if isinstance(labels, str) and labels == "none":
        return replace(items, labels=None)
    if isinstance(labels, str) and items.metadata and labels in items.metadata.coords:
        labels = items.metadata.coords[labels].values
    if pairing.files_of(items) and pairing.has_names(labels):
        labels = pairing.labels_by_name(labels, items)
    if items.metadata and xarrays.is_xarray(labels):
        own = xarrays.stack_from_object(labels, None, "`labels`").metadata
        orientation.require_same_order(own, items.metadata, "`labels`")
    labels = items.labels if labels is None else labels
    if labels is None:
        return items
    values = _without_gaps(
        labels if isinstance(labels, Decoded) else decoded_array(labels), "`labels`"
    )
    if items.files and values.shape[:1] == (len(items.files),):
        values = values.repeat([metadata.arrangement.count for _, metadata in items.files], 0)
    if items.damaged and values.shape[:1] == (len(items) + len(items.damaged),):
        values = np.delete(values, items.damaged, 0)
    return replace(items, labels=values[:, 0] if values.shape[1:] == (1,) else values)


def _require_alpha(items: Items, axis: int | str) -> None:
    shape = items.shape_of(0)
    if shape[2:] not in ((2,), (4,)) or channel_axis(shape, axis) != 3:
        raise InputError(
            "With `alpha`, items must be pictures, or arrays of H x W x 2 or H x W x 4 with their "
            f"channels last, but {items.name(0)} has shape {shape}."
        )


def read(
    source: Any,
    labels: Any = None,
    key: str | None = None,
    size: int | None = None,
    axis: int | str = "auto",
    *,
    axes: str | None = None,
    crop: Crop = None,
    rank: int | None = None,
    channels: int | None = None,
    learned: Metadata | None = None,
    like: Items | None = None,
    missing: str | float | None = None,
    alpha: bool = False,
    name: str = "the data",
    watch: Callable[[np.ndarray, int | str], None] | None = None,
) -> Items:
    """Read a path, a built-in name, an array, a tensor, a list, a Dataset, a DataArray or `Items`.

    Args:
        labels: An array, a file, the name of an array in the source, or "none". Without it the
            source's own are used: subfolders, an array named "labels", a Dataset's second field.
        key: The array to read, of several. Variables that commas join become channels.
        size: The side to resize items to. They must then have no gaps.
        axis: The setting `channel_axis`.
        axes: The setting `axes`: a letter for each of the source's axes, or their names.
        crop: The training crop, which decides how many named axes the grid has.
        rank: The number of grid axes, if a model already fixes it.
        channels: The number of channels, if a model already fixes it.
        learned: The metadata of that model's training data. Axes and variables are read as they
            were then, and other units are refused.
        like: The data that these items go with, one by one. A folder's files are paired with its
            files by name, and grids are turned to lie as its grids do.
        missing: A number that marks a missing value, or its text.
        alpha: Whether pictures get an alpha channel. Otherwise they are laid over white.
        name: What a message calls a source that is no file.
        watch: A function that is given every batch, before resizing and with NaN for missing
            values, and the channels' axis.
    """
    stated, wanted = (
        parse_markers(missing, "`missing`"),
        AxisOptions(axes, crop, rank, axis, channels, learned, like),
    )

    def axis_of(items: Items) -> int | str:
        return axis if items.channel_axis == "auto" else items.channel_axis

    def watch_batch(items: Items, start: int, chunk: np.ndarray) -> None:
        if watch:
            marked = any(gap.find(start, chunk).any() for gap in items.gaps)
            watch(items.blank(start, chunk) if marked else chunk, axis_of(items))

    def checked(items: Items) -> Items:
        if alpha:
            _require_alpha(items, axis)
        notices = items.notices
        if missing is not None and as_number(missing) is None:
            notices += (f"`missing={missing!r}` is no number: it marks nothing in {items.origin}.",)
        return replace(items, gaps=items.gaps + stated, notices=notices, alpha=alpha)

    def resized(items: Items) -> Iterator[np.ndarray]:
        for start, chunk in items.chunks():
            items.refuse_gaps_in(start, chunk)
            if chunk.shape[1:] != items.shape_of(start):
                raise InputError(f"{items.name(start)} is too large to resize: use `crop`.")
            watch_batch(items, start, chunk)
            yield from resized_batch(chunk, size or 0, axis_of(items), alpha)

    def prepared(batch: Decoded, path: str) -> Decoded:
        batch = settle_alpha(batch, alpha)
        if size is None:
            return batch
        (item,) = resized(checked(Items(batch.values, path, names=[path], gaps=batch.markers)))
        return replace(batch, values=item[None], markers=())

    if isinstance(source, Items):
        items = source
    elif isinstance(source, LazyItems):
        items = Items(source, name)
    elif isinstance(source, list | tuple) or datasets.is_dataset(source):
        items = _read_collection(source, datasets.RecordParser(_masked_array, key, labels), name)
        labels = labels if items.labels is None else None
    elif xarrays.is_xarray(source):
        items = named_axes.read_object(source, key, wanted, name)
        its_name = "labels" if labels is None else labels
        if isinstance(its_name, str) and its_name in getattr(source, "data_vars", ()):
            labels = source[its_name].values
    elif not isinstance(source, str | os.PathLike):
        items = _items(decoded_array(source), name)
    elif source in BUILT_IN:
        items = BUILT_IN[str(source)]()
    elif not (path := Path(source)).is_dir() or is_file(path):
        items, labels = _read_file(path, key, labels, wanted, alpha)
    else:
        listing = folder.listing(path)
        if like and pairing.files_of(like) and listing.paths[1:]:
            rows = pairing.partners(listing.paths, path, like, name)
            paths = [listing.paths[row] for row in rows]
            listing = listing._replace(paths=paths, subfolders=listing.subfolders[rows])
        if not alpha and (stacked := named_axes.read_folder(path, listing, key, wanted)):
            items = stacked
        else:
            items = folder.read(path, listing, prepared, alpha)
            if size is not None:  # Each item is resized already, and had no gap.
                return replace(checked(_labelled(items, labels)), gaps=())
    items = checked(
        _labelled(
            items if isinstance(source, Items) else named_axes.apply_axes(items, wanted), labels
        )
    )
    if like:
        pairing.require_paired(items, like, name)
    if size is not None:
        arrays = spool(resized(items))
        metadata = items.metadata and resized_metadata(items.metadata, size)
        files = tuple((file, resized_metadata(own, size)) for file, own in items.files)
        return replace(items, arrays=arrays, gaps=(), metadata=metadata, files=files)
    if watch:
        items.scan(partial(watch_batch, items))
    return items


def read_to_learn(source: Any, labels: Any = None, *, gaps: bool = False, **how: Any) -> Items:
    """Read training data as `read` does, with a notice of any suspected fill value.

    Declared missing values raise an InputError, unless `gaps` says that training can handle them.
    """
    extremes = Extremes()
    items = read(source, labels, watch=extremes.add, **how)
    agreement.require_one_spacing(items)
    if not gaps:
        items.refuse_marked()
    return replace(items, notices=(*items.notices, *extremes.notices(items.origin)))
