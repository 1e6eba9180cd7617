"""TIFF hyperstacks, whose axes OME, ImageJ or tifffile has named. `tiff` has the plain TIFFs."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from undiffuse.errors import InputError
from undiffuse.files.arrays import imagej, ome, tiff
from undiffuse.files.arrays.base import Contents, Format
from undiffuse.files.arrays.reordered import ReorderedArray
from undiffuse.files.arrays.stacks import Stack
from undiffuse.files.arrays.tiff_conventions import SHAPED, TiffConvention
from undiffuse.files.disk.mapped import MappedArray
from undiffuse.files.metadata.arrangement import Arrangement, Index
from undiffuse.files.metadata.axes import LETTERS, PAGE, Axis
from undiffuse.files.metadata.record import Metadata
from undiffuse.files.metadata.variables import Coordinate

CONVENTIONS = {each.name: each for each in (ome.CONVENTION, imagej.CONVENTION, SHAPED)}
SERIES = "series"  # The axis along which a file's several images lie.
OTHER_SERIES = "Images of another shape than the first were left out of {}: `key` takes a number."


class _Pages:
    """TIFF series of one shape as an array that is read on demand. Several add a first axis."""

    def __init__(self, path: Path, numbers: list[int], series: Any) -> None:
        self._path, self._numbers, self.dtype = path, numbers, series.dtype
        self.shape = (len(numbers), *series.shape) if numbers[1:] else series.shape
        sizes = (math.prod(self.shape[at:]) for at in range(len(self.shape)))
        self._leading = max(at for at, size in enumerate(sizes) if size == series.keyframe.size)
        self.chunks = (1,) * self._leading + self.shape[self._leading :]

    def __getitem__(self, index: Index) -> np.ndarray:
        leading = self.shape[: self._leading]
        pages = np.arange(math.prod(leading)).reshape(leading)[index[: self._leading]]
        each = math.prod(leading) // len(self._numbers)
        parts = []
        with tiff.opened(self._path) as file:
            for at in np.unique(pages // each):
                own = (pages[pages // each == at] % each).tolist()
                series = file.series[self._numbers[at]]
                # Without a key, tifffile would seek another file's planes in this one.
                whole = len(own) == each and _begins_in(series, file)
                parts.append(series.asarray(key=None if whole else own).ravel())
        values = np.concatenate(parts) if parts[1:] else parts[0]
        values = values.reshape(pages.shape + self.shape[self._leading :])
        return values[(slice(None),) * self._leading + index[self._leading :]]


def _begins_in(series: Any, file: Any) -> bool:
    """Return whether a series has its first plane in this file, and not in a linked one."""
    first = next((page for page in series.pages if page is not None), None)
    return first is not None and first.parent.filehandle.path == file.filehandle.path


def _numbers(file: Any, key: str | None, path: Path, offered: list[int]) -> list[int]:
    """Return the series that `key` names, or all that are like the first, of those `offered`."""
    kinds = [(series.shape, series.axes, series.dtype) for series in file.series]
    if key is None:
        return [number for number in offered if kinds[number] == kinds[offered[0]]]
    if len(kinds) == 1:
        raise InputError(f"{path} holds a single array: leave `key` out.")
    if key not in map(str, range(len(kinds))):
        offer = ", ".join(f"{number} {kind[0]}" for number, kind in enumerate(kinds))
        raise InputError(f"Choose an image of {path} by its number with `key`: it has {offer}.")
    return [number for number in offered if number == int(key)]


def _axes(letters: str, shape: tuple[int, ...], steps: Any) -> Iterator[Axis]:
    """Yield the axes for tifffile's letters.

    A single axis of pages is taken to be depth. Other unknown axes count items.
    """
    for at, (letter, size) in enumerate(zip(letters, shape, strict=True)):
        spacing, unit = steps.get(letter, (None, None))
        if letter in LETTERS and letter not in letters[:at]:
            yield Axis(
                LETTERS[letter], size, letter.replace("S", "C"), spacing or None, unit or None
            )
        elif at == 0 and letter in "QI" and letters[1:] in tiff.IMAGES:
            yield Axis(PAGE, size, "Z")
        else:
            yield Axis(SERIES if letter == "*" else f"{letter.lower()}{at}", size, "N")


def stack(path: Path, key: str | None, linked: bool = True) -> Stack | None:
    """Open a file's images. With `linked`, those that begin in other files count too."""
    with tiff.opened(path) as file:
        own = [n for n, series in enumerate(file.series) if linked or _begins_in(series, file)]
        if not (numbers := _numbers(file, key, path, own)):
            return None
        series = file.series[numbers[0]]
        if series.kind == "generic" and file.is_imagej:
            raise ValueError("it is cut short, or has other pages than its description says")
        if series.kind == "ome" and any(page is None for page in series.pages):
            raise ValueError("it is cut short, or some of its planes are in files that are missing")
        convention = CONVENTIONS.get(series.kind, SHAPED)
        tags, values = convention.read_metadata(file, numbers[0]), _Pages(path, numbers, series)
        letters = (
            "" if not numbers[1:] else "*" if convention is ome.CONVENTION else "I"
        ) + series.axes
        offset, dtype = series.dataoffset, series.dtype.newbyteorder(file.byteorder)
        whole = offset is not None and not numbers[1:] and not series.is_multifile
        whole = whole and _begins_in(series, file)
        if whole and offset + series.nbytes > path.stat().st_size:
            raise ValueError("it is cut short")
        left_out = key is None and len(numbers) < len(own)
        markers = tiff.markers(file)
    axes = tuple(_axes(letters, values.shape, tags.steps))
    coords = {
        axis.name: Coordinate((axis.name,), np.array(tags.channel_names))
        for axis in axes
        if axis.name == LETTERS["C"] and axis.size == len(tags.channel_names)
    }
    metadata = Metadata(
        convention.ending,
        Arrangement(axes),
        coords=coords,
        header={convention.name: tags.header},
        particulars={} if numbers[1:] else {convention.name: tags.particulars},
    )
    named = bool(set(letters) & set("TZC") or convention is ome.CONVENTION) and {"Y", "X"} <= set(
        letters
    )
    return Stack(
        MappedArray(path.resolve(), offset, values.shape, dtype) if whole else values,
        metadata,
        str(path),
        markers,
        (OTHER_SERIES.format(path),) * left_out,
        values.chunks,
        compressed=not whole,
        declared=named or bool(tags.steps) or key is not None,
    )


def _axes_by_letter(metadata: Metadata, convention: TiffConvention) -> dict[str, list[Axis]]:
    """Group the axes by their TIFF letter, in the order in which the file stores them.

    An axis that finds no free letter shares the convention's first spare one.
    """
    arrangement = metadata.arrangement
    roles, found = arrangement.roles(), {}
    for axis in arrangement.axes:
        if roles[axis.name] != "N":
            found[axis.name] = "S" if axis.name == LETTERS["S"] else roles[axis.name]
    spare = [letter for letter in convention.spare if letter not in found.values()]
    for axis in arrangement.axes:
        if axis.name not in found:
            found[axis.name] = spare.pop(0) if spare else convention.spare[0]
    letters = list(dict.fromkeys(found[name] for name in arrangement.names))
    if convention.order:
        letters.sort(key=convention.order.index)
    elif convention.name not in metadata.header or convention is not SHAPED:
        letters.sort(key=lambda letter: "YXS".find(letter))
    if {"T", "Q"} <= set(
        letters
    ) and convention is ome.CONVENTION:  # OME keeps it as a part of time.
        letters.remove("Q")
        letters.insert(letters.index("T") + 1, "Q")
    return {letter: [a for a in arrangement.axes if found[a.name] == letter] for letter in letters}


def _write(path: Path, contents: Contents, convention: TiffConvention) -> None:
    """Write a hyperstack page by page, in the given convention."""
    import tifffile

    metadata = contents.full_metadata()
    groups = _axes_by_letter(metadata, convention)
    apart = next((k for k, group in groups.items() if [a.name for a in group] == [SERIES]), None)
    outer = groups.pop(apart) if apart and convention is ome.CONVENTION else []
    values = ReorderedArray(
        contents, [axis.name for group in (outer, *groups.values()) for axis in group]
    )
    axes = {
        letter: group[0] if len(group) == 1 else Axis(letter, math.prod(a.size for a in group), "N")
        for letter, group in groups.items()
    }
    shape, samples = tuple(axis.size for axis in axes.values()), list(axes)[-1] == "S"
    page, dtype = shape[-2 - samples :], _dtype(contents, convention)
    pages = (piece.reshape(page).astype(dtype) for piece in values.pieces(math.prod(page)))
    big = contents.values * dtype.itemsize > 2**32 - 2**25 and convention is not imagej.CONVENTION
    # tifffile warns that a large ImageJ file has only one header.
    quiet = warnings.catch_warnings(action="ignore")
    with quiet, tifffile.TiffWriter(path, bigtiff=big, **convention.writer_arguments) as file:
        for _ in range(outer[0].size if outer else 1):
            options = convention.write_options(metadata, axes)
            if dtype != np.uint8:
                options.pop("colormap", None)
            colours = "rgb" if samples and page[-1] in (3, 4) else "minisblack"
            file.write(
                islice(pages, math.prod(shape) // math.prod(page)),
                shape=shape,
                dtype=dtype,
                photometric=None if "colormap" in options else colours,
                planarconfig="contig" if samples else None,
                **options,
            )


def _dtype(contents: Contents, convention: TiffConvention) -> np.dtype:
    """Return the items' dtype, or else the nearest one that the convention can store."""
    own = np.dtype("uint8" if contents.dtype == "bool" else contents.dtype)
    held = [np.dtype(char) for char in convention.types]
    return own if own in held else next((t for t in held if np.can_cast(own, t)), held[-1])


def write(path: Path, contents: Contents) -> None:
    """Write a TIFF in its source's convention, or else in ImageJ's if that can hold the values."""
    if contents.metadata is None:
        return tiff.write(path, contents)
    own = next(
        (CONVENTIONS[name] for name in contents.metadata.header if name in CONVENTIONS), None
    )
    convention = own or imagej.CONVENTION
    colour = LETTERS["S"] in contents.metadata.arrangement.names
    if convention is imagej.CONVENTION and colour and contents.dtype != "uint8":
        convention = ome.CONVENTION  # ImageJ's colours have 8 bits.
    return _write(path, contents, convention)


def check(contents: Contents) -> None:
    """Raise an InputError unless a TIFF can hold the items."""
    tiff.check(contents)
    if contents.metadata:
        check_ome(contents)


def check_ome(contents: Contents) -> None:
    """Raise an InputError unless the items have Y and X axes."""
    if not {"Y", "X"} <= set(contents.full_metadata().arrangement.roles().values()):
        raise InputError("A TIFF holds images, and these items are none: write .npy or .nc.")


def write_ome(path: Path, contents: Contents) -> None:
    """Write an OME-TIFF. Plain H x W x 3 items are marked as RGB."""
    if contents.metadata is None and contents.is_colour:
        plain = replace(contents, draws=None, count=contents.count // (contents.draws or 1))
        contents = replace(contents, metadata=_marked_as_rgb(plain.full_metadata()))
    _write(path, contents, ome.CONVENTION)


def _marked_as_rgb(metadata: Metadata) -> Metadata:
    """Mark the last axis as red, green and blue."""
    old = metadata.arrangement
    axes = (*old.axes[:-1], replace(old.axes[-1], name=LETTERS["S"]))
    return replace(
        metadata, arrangement=replace(old, axes=axes, item=(*old.item[:-1], LETTERS["S"]))
    )


_open_unlinked = partial(stack, linked=False)
OME = Format(
    (".ome.tif", ".ome.tiff"), tiff.read, write_ome, check_ome, stack=stack, member=_open_unlinked
)
FORMAT = Format(tiff.SUFFIXES, tiff.read, write, check, stack=stack, member=_open_unlinked)
