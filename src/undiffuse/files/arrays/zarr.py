"""Zarr stores, which are directories: a group that xarray reads, or a single array."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from undiffuse.errors import optional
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


def _bare(array: Any, path: Path) -> Stack:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    axes = anonymous(array.shape)
    if names and all(names):
        axes = tuple(map(Axis, names, array.shape, (role_of(name, {}, names) for name in names)))
    metadata = Metadata(".zarr", Arrangement(axes))
    return Stack(array, metadata, str(path), chunks=array.chunks, compressed=True)


def stack(path: Path, key: str | None) -> Stack:
    node = _node(path)
    is_array = hasattr(node, "shape")
    found = (
        _bare(node, path) if is_array else labelled.of_file(_dataset(path), key, str(path), ".zarr")
    )
    header = {"zarr": node.metadata.zarr_format}
    return replace(found, metadata=replace(found.metadata, header=header), compressed=True)


def read(path: Path) -> Iterator[Arrays]:
    node = _node(path)
    yield {"": node} if hasattr(node, "shape") else labelled.arrays(_dataset(path))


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
