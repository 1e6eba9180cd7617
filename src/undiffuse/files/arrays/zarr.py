"""Zarr stores, which are directories: a group that xarray reads, or bare arrays."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from undiffuse.errors import InputError, optional
from undiffuse.files import labelled
from undiffuse.files.arrangement import Arrangement
from undiffuse.files.arrays import conventions
from undiffuse.files.arrays.base import Arrays, Contents, Format
from undiffuse.files.axes import Axis, anonymous, role_of
from undiffuse.files.metadata import Metadata
from undiffuse.files.stacks import Stack

VERSION = 2  # Of a store that is not made from another. Every reader knows it.


def holds(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray"))


def _node(path: Path) -> Any:
    if not holds(path):
        raise ValueError("it is no Zarr store, as it has no zarr.json, .zgroup or .zarray")
    return optional("zarr", "zarr").open(path, mode="r")


def _dataset(path: Path) -> Any:
    xarray = optional("xarray", "zarr")
    return xarray.open_dataset(
        path.resolve(), engine="zarr", consolidated=False, **labelled.OPENING
    )


def _names(array: Any) -> list[str] | None:
    """Of an array's dimensions, if it has them all."""
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return list(names) if names and all(names) else None


def _bare_arrays(node: Any) -> dict[str, Any]:
    """The arrays of a store that xarray would not open: a single one, or any without names."""
    if hasattr(node, "shape"):
        return {"": node}
    with warnings.catch_warnings(action="ignore"):  # Of other files in the directory.
        arrays = {name: a for name, a in node.members(max_depth=None) if hasattr(a, "shape")}
    own = [array for name, array in arrays.items() if "/" not in name]
    return {} if own and all(_names(array) or not array.ndim for array in own) else arrays


def _bare(arrays: dict[str, Any], key: str | None, path: Path) -> Stack:
    if key is not None and "" in arrays:
        raise InputError(f"{path} holds a single array: leave `key` out.")
    if key not in arrays and (key is not None or len(arrays) > 1):
        raise InputError(f"Choose an array of {path} with `key`: it has {sorted(arrays)}.")
    array = next(iter(arrays.values())) if key is None else arrays[key]
    axes = anonymous(array.shape)
    if names := _names(array):
        axes = tuple(map(Axis, names, array.shape, (role_of(name, {}, names) for name in names)))
    return Stack(array, Metadata(".zarr", Arrangement(axes)), str(path), chunks=array.chunks)


def stack(path: Path, key: str | None) -> Stack:
    node = _node(path)
    if arrays := _bare_arrays(node):
        found = _bare(arrays, key, path)
    else:
        found = labelled.of_file(_dataset(path), key, str(path), ".zarr")
    header = {"zarr": node.metadata.zarr_format}
    return replace(found, metadata=replace(found.metadata, header=header), compressed=True)


def read(path: Path) -> Iterator[Arrays]:
    yield _bare_arrays(_node(path)) or labelled.arrays(_dataset(path))


def write(path: Path, contents: Contents) -> None:
    """xarray makes each variable with one value, in its own way. Then that grows, and is filled."""
    xarray, zarr = optional("xarray", "zarr"), optional("zarr", "zarr")
    plan, seeds = conventions.Plan(contents), {}
    for field in plan.fields:
        value = np.full((1,) * len(plan.sizes), field.fill or 0, field.packing.dtype)
        attributes = field.attributes | ({} if field.fill is None else {"_FillValue": field.fill})
        encoding = {"chunks": plan.chunks()} | ({"_FillValue": None} if field.fill is None else {})
        seeds[field.name] = xarray.Variable(tuple(plan.sizes), value, attributes, encoding)
    how = {"consolidated": False, "zarr_format": plan.metadata.header.get("zarr", VERSION)}
    with warnings.catch_warnings(action="ignore"):  # Of what version 3 has not specified yet.
        xarray.Dataset(seeds).to_zarr(path, mode="w-", **how)
        config = {"write_empty_chunks": True}  # Without a fill value, a missing chunk is undefined.
        targets = [zarr.open_array(path / f.name, mode="r+", config=config) for f in plan.fields]
        for target in targets:
            target.resize(tuple(plan.sizes.values()))
        plan.frame().to_zarr(path, mode="a", write_empty_chunks=True, **how)
    plan.pour(targets)
    for field, target in zip(plan.fields, targets, strict=True):
        for name in field.attributes.keys() - set(target.attrs):
            target.attrs[name] = field.attributes[name].item()
    with warnings.catch_warnings(action="ignore"):
        zarr.consolidate_metadata(path)


def check(contents: Contents) -> None:
    for module in "xarray", "zarr":
        optional(module, "zarr")


FORMAT = Format((".zarr",), read, write, check, conventions.size, stack, holds)
