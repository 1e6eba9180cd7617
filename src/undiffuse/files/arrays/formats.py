"""The table of array formats, and reading and writing a path by its ending."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from undiffuse.errors import InputError, choose
from undiffuse.files.arrays import (
    csv,
    folder,
    hdf5,
    hyperstack,
    idx,
    images,
    netcdf,
    nifti,
    npy,
    npz,
    stack_folder,
    txt,
    zarr,
)
from undiffuse.files.arrays.base import Arrays, Contents, Decoded, Format, chosen_name
from undiffuse.files.arrays.stacks import Stack
from undiffuse.files.disk.damage import naming_damage
from undiffuse.files.disk.free_space import refuse_without_room
from undiffuse.files.disk.output import is_output, refuse_noted, staged
from undiffuse.files.disk.spool import spool_slices

_FORMATS = [
    npy.FORMAT,
    npz.FORMAT,
    hdf5.FORMAT,
    idx.FORMAT,
    netcdf.FORMAT,
    zarr.FORMAT,
    nifti.FORMAT,
    hyperstack.OME,  # It comes first, as ".ome.tif" also ends in ".tif".
    hyperstack.FORMAT,
    txt.FORMAT,
    csv.FORMAT,
    images.PNG,
    images.OTHERS,
]
FORMATS = {ending: each for each in _FORMATS for ending in each.endings}


def _format_of_ending(path: Path) -> Format | None:
    """Return the format that a path's ending names, or None."""
    return next((each for end, each in FORMATS.items() if path.name.lower().endswith(end)), None)


def _format_of_directory(path: Path) -> Format | None:
    """Return the format of a directory that counts as one file, such as a Zarr store."""
    kinds = (
        each
        for each in _FORMATS
        if each.holds and (each is _format_of_ending(path) or each.holds(path))
    )
    return next(kinds, None)


def is_file(path: Path) -> bool:
    """Return whether `path` is a file, or a directory that counts as one, such as a Zarr store."""
    return path.is_file() or (path.is_dir() and _format_of_directory(path) is not None)


def input_format(path: Path) -> Format:
    """Return the format of an existing file, or raise an InputError if it has none."""
    if not is_file(path):
        raise InputError(f"There is no file {path}.")
    found = _format_of_directory(path) if path.is_dir() else _format_of_ending(path)
    if found is None:
        usual = ", ".join(each.endings[0] for each in _FORMATS if each is not images.OTHERS)
        raise InputError(
            f"Cannot tell what {path} holds: its name must end in {usual}, or as any picture that "
            "Pillow reads; or for a model of a table in .tsv, .parquet or .xlsx."
        )
    return found


@contextmanager
def open_arrays(path: Path) -> Iterator[Arrays]:
    """Open a file and give its arrays by name. Errors in the block name the file."""
    read = contextmanager(input_format(path).read)
    with naming_damage(path), read(path) as arrays:
        yield arrays


def open_stack(path: Path, key: str | None, in_folder: bool = False) -> Stack | None:
    """Open the array `key` with its axes, if the file's format can name any.

    With `in_folder`, images that belong to the folder's other files are left to those.
    """
    found = input_format(path)
    opener = (found.member if in_folder else None) or found.stack
    with naming_damage(path):
        return opener(path, key) if opener else None


def pick(arrays: Arrays, key: str | None, path: Path) -> Decoded:
    """Read the array named `key`, or by default the only array, or only multi-axis array."""
    found = arrays[chosen_name(arrays, key, path)]
    decoded = found if isinstance(found, Decoded) else Decoded(found)
    array = decoded.values
    must_copy = hasattr(array, "chunks") or (isinstance(array, np.memmap) and is_output(path))
    read_by_slices = must_copy and array.ndim and array.dtype.kind in "buif"
    return replace(decoded, values=spool_slices(array) if read_by_slices else np.asarray(array))


def read_array(path: Path) -> Decoded:
    """Read the only array in a file."""
    with open_arrays(path) as arrays:
        return pick(arrays, None, path)


def output_format(path: Path) -> Format | None:
    """Return the format that an output's ending names, or None for a folder."""
    named = _format_of_ending(path)
    if named and named.write and (named.holds or not path.is_dir()):
        return named
    if path.is_dir() or not path.suffix:
        return None
    written = {ending: each for ending, each in FORMATS.items() if each.write}
    return choose(written, path.suffix.lower(), "output ending")


def check(path: Path, contents: Contents) -> None:
    """Raise an InputError if the format or the disk cannot hold `contents`."""
    if not (chosen := output_format(path)):
        size = (stack_folder if contents.files else folder).size(contents)
        refuse_without_room(path, size, contents.draws)
        refuse_noted(path / name for name in folder.file_names(contents))
        return
    chosen.check(contents)
    if chosen.holds and path.is_dir() and any(path.iterdir()) and not chosen.holds(path):
        raise InputError(f"{path} is a folder of other files, and is not replaced: rename it.")
    refuse_without_room(path, chosen.size(contents), contents.draws)


def _write_folder(path: Path, contents: Contents) -> None:
    if not contents.files:
        return folder.write(path, contents)
    for name, own in stack_folder.each_file(contents):
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        if (chosen := _format_of_ending(path / name)) and chosen.write:
            chosen.write(path / name, own)


def write(path: Path, contents: Contents) -> None:
    """Write a file or a folder, which takes the place of `path` once it is complete."""
    check(path, contents)
    chosen = output_format(path)
    with staged(path) as scratch:
        (chosen.write if chosen and chosen.write else _write_folder)(scratch, contents)
