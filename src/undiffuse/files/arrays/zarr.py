"""Zarr stores, which are directories: groups that xarray reads, OME-Zarr, or bare arrays."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from posixpath import dirname, join
from typing import Any

import numpy as np

from undiffuse.errors import InputError, optional
from undiffuse.files.arrays import cf_writing, ome_zarr, xarrays
from undiffuse.files.arrays.base import Arrays, Contents, Format, chosen_name
from undiffuse.files.arrays.stacks import Stack
from undiffuse.files.disk.inventory import is_zarr
from undiffuse.files.gaps.declared import as_number

VERSION = 2  # The Zarr version of an output whose source was no Zarr store. Every reader knows it.


def _node(path: Path) -> Any:
    if not is_zarr(path):
        raise ValueError("it is no Zarr store, as it has no zarr.json, .zgroup or .zarray")
    return optional("zarr", "zarr").open(path, mode="r")


def _dataset(path: Path, group: str = "") -> Any:
    return optional("xarray", "zarr").open_dataset(
        path.resolve(), engine="zarr", group=group or None, consolidated=False, **xarrays.OPENING
    )


def _names(array: Any) -> list[str] | None:
    """Return the names of an array's dimensions, if it has them all."""
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return list(names) if names and all(names) else None


class _Store:
    """The arrays and the OME-Zarr images of a store, each by its path. The root's path is ""."""

    def __init__(self, path: Path) -> None:
        self.path, self.root = path, _node(path)
        nodes = {"": self.root}
        if not hasattr(self.root, "shape"):
            with warnings.catch_warnings(action="ignore"):  # zarr warns of unrelated files.
                nodes |= dict(sorted(self.root.members(max_depth=None)))
        self.arrays = {name: node for name, node in nodes.items() if hasattr(node, "shape")}
        self._images = {
            name: node
            for name, node in nodes.items()
            if name not in self.arrays and ome_zarr.description(node)
        }

    def is_dataset(self, group: str) -> bool:
        """Return whether all of a group's arrays name their dimensions, as xarray needs."""
        own = [array for name, array in self.arrays.items() if name and dirname(name) == group]
        named = all(_names(array) or not array.ndim for array in own)
        return bool(own) and named and group not in self._images

    def _image(self, key: str | None) -> Stack | None:
        """Open the image or the level that `key` names, or else the only image at its finest."""
        if key is None and self._images:
            outer = [name for name in self._images if "labels" not in name.split("/")]
            if len(outer) != 1:
                offer = list(self._images)
                raise InputError(f"Choose an image of {self.path} with `key`: it has {offer}.")
            key = outer[0]
        for name, group in self._images.items():
            levels = [join(name, level) for level in ome_zarr.levels(group)]
            if key in (name, *levels):
                level = levels.index(key) if key in levels else 0
                return ome_zarr.stack(group, level, str(self.path))
        return None

    def _bare_array(self, array: Any) -> Stack:
        """Open an array that is no part of a Dataset.

        Zarr's fill value of 0 is a default. Zeros are missing only if an attribute says so.
        """
        attributes, fill = dict(array.attrs), array.fill_value
        if isinstance(mark := attributes.get("_FillValue"), str) and as_number(mark) is None:
            coder = optional("xarray.backends.zarr", "zarr").FillValueCoder
            attributes["_FillValue"] = coder.decode(mark, array.dtype)
        unwritten = fill if array.dtype.kind in "iuf" and fill and np.isfinite(fill) else None
        origin = str(self.path)
        return xarrays.stack_from_array(
            array, attributes, unwritten, _names(array), origin, ".zarr"
        )

    def stack(self, key: str | None) -> Stack:
        """Open `key`, which may lie in a group, as "forecast/rain" or "forecast/u,v"."""
        if image := self._image(key):
            return image
        groups = {dirname(name) for name in self.arrays}
        group = dirname((key or "").partition(",")[0])
        if not group and len(groups) == 1 and self.is_dataset(*groups):
            (group,) = groups
        if self.is_dataset(group):
            key = key and key.replace(f"{group}/", "")
            return xarrays.stack_from_file(_dataset(self.path, group), key, str(self.path), ".zarr")
        return self._bare_array(self.arrays[chosen_name(self.arrays, key, self.path)])


def stack(path: Path, key: str | None) -> Stack:
    """Open the array, variables or OME image that `key` names, and note the Zarr version."""
    store = _Store(path)
    found = store.stack(key and key.strip("/"))
    header = {**found.metadata.header, "zarr": store.root.metadata.zarr_format}
    return replace(found, metadata=replace(found.metadata, header=header), compressed=True)


class _Arrays(Mapping[str, Any]):
    """The arrays of a store that is no Dataset at its root, each decoded when it is asked for."""

    def __init__(self, store: _Store) -> None:
        self._store = store

    def __getitem__(self, name: str) -> Any:
        array = self._store.arrays[name]
        if array.dtype.kind not in "iuf" or not array.ndim:
            return array
        values = self._store.stack(name).values
        return xarrays.LazyVariable(values) if hasattr(values, "dims") else values

    def __iter__(self) -> Iterator[str]:
        return iter(self._store.arrays)

    def __len__(self) -> int:
        return len(self._store.arrays)


def read(path: Path) -> Iterator[Arrays]:
    """Yield the store's arrays by name."""
    store = _Store(path)
    yield xarrays.arrays(_dataset(path)) if store.is_dataset("") else _Arrays(store)


def write(path: Path, contents: Contents) -> None:
    """Write a Zarr store batch by batch, as OME-Zarr if the source was.

    xarray creates each variable with a single value, so that it is encoded in xarray's way. The
    array is then resized and filled.
    """
    if ome_zarr.fits(contents):
        return ome_zarr.write(path, contents)
    xarray, zarr = optional("xarray", "zarr"), optional("zarr", "zarr")
    plan, seeds = cf_writing.DatasetPlan(contents), {}
    for field in plan.fields:
        value = np.full((1,) * len(plan.sizes), field.fill or 0, field.packing.dtype)
        attributes = field.attributes | ({} if field.fill is None else {"_FillValue": field.fill})
        encoding = {"chunks": plan.chunks()} | ({"_FillValue": None} if field.fill is None else {})
        seeds[field.name] = xarray.Variable(tuple(plan.sizes), value, attributes, encoding)
    how = {"consolidated": False, "zarr_format": plan.metadata.header.get("zarr", VERSION)}
    # zarr warns of what version 3 has not specified yet.
    with warnings.catch_warnings(action="ignore"):
        xarray.Dataset(seeds).to_zarr(path, mode="w-", **how)
        config = {"write_empty_chunks": True}  # Without a fill value, a missing chunk is undefined.
        targets = [zarr.open_array(path / f.name, mode="r+", config=config) for f in plan.fields]
        for target in targets:
            target.resize(tuple(plan.sizes.values()))
        plan.coordinates().to_zarr(path, mode="a", write_empty_chunks=True, **how)
    plan.write_values(targets)
    for field, target in zip(plan.fields, targets, strict=True):
        for name in field.attributes.keys() - set(target.attrs):
            target.attrs[name] = field.attributes[name].item()
    with warnings.catch_warnings(action="ignore"):
        zarr.consolidate_metadata(path)


def check(contents: Contents) -> None:
    """Raise an InputError if the `zarr` extra is not installed."""
    for module in "xarray", "zarr":
        optional(module, "zarr")


FORMAT = Format((".zarr",), read, write, check, cf_writing.size, stack, is_zarr)
