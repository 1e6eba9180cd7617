"""OME-Zarr 0.4 and 0.5: a Zarr group that holds an image at several resolutions."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from undiffuse.errors import optional
from undiffuse.files.arrays.base import Contents
from undiffuse.files.arrays.cf_writing import DatasetPlan
from undiffuse.files.arrays.stacks import Stack
from undiffuse.files.metadata.arrangement import Arrangement
from undiffuse.files.metadata.axes import LETTERS, Axis, role_of
from undiffuse.files.metadata.record import Metadata
from undiffuse.files.metadata.variables import Coordinate

NAME = "ome-zarr"  # This format's key in `Metadata.header`.
ROLES = {"time": "T", "channel": "C"}  # The role of each type of axis.


def description(group: Any) -> Mapping[str, Any]:
    """Return a group's OME metadata, or an empty dict. Version 0.5 nests it under "ome"."""
    attributes = dict(group.attrs)
    described = attributes.get("ome", attributes)
    return described if isinstance(described, dict) and described.get("multiscales") else {}


def levels(group: Any) -> list[str]:
    """Return the paths of the image's arrays within its group, the finest first."""
    return [each["path"] for each in description(group)["multiscales"][0]["datasets"]]


def stack(group: Any, level: int, origin: str) -> Stack:
    """Open one resolution of the image, with the axes and steps that its group gives it."""
    described = description(group)
    image = described["multiscales"][0]
    array = group[levels(group)[level]]
    own, shared = (
        part.get("coordinateTransformations", []) for part in (image["datasets"][level], image)
    )
    scale, start = np.ones(array.ndim), np.zeros(array.ndim)
    for step in own + shared:
        factor = step.get("scale", 1)
        scale, start = scale * factor, start * factor + step.get("translation", 0)
    named = [{"name": a} if isinstance(a, str) else a for a in image.get("axes", "tczyx")]
    axes = []
    for axis, size, spacing in zip(named, array.shape, scale.tolist(), strict=True):
        role = ROLES.get(axis.get("type", "")) or role_of(axis["name"], {}, ("y", "x"))
        measured = role != "C" and (spacing != 1 or "unit" in axis)
        name = LETTERS.get(role, axis["name"])
        axes.append(Axis(name, size, role, spacing if measured else None, axis.get("unit")))
    channels = described.get("omero", {}).get("channels", [])
    labels = [each["label"] for each in channels if "label" in each]
    coords = {
        axis.name: Coordinate((axis.name,), np.array(labels))
        for axis in axes
        if axis.role == "C" and axis.size == len(labels)
    }
    header = {"axes": {a.name: said for a, said in zip(axes, named, strict=True)}}
    header |= {"omero": described["omero"]} if "omero" in described else {}
    metadata = Metadata(
        ".zarr",
        Arrangement(tuple(axes)),
        coords=coords,
        header={NAME: header},
        particulars={NAME: start.tolist()},
    )
    return Stack(array, metadata, origin, chunks=array.chunks)


def fits(contents: Contents) -> bool:
    """Return whether the contents came from OME-Zarr, and have the same axes as their source."""
    metadata = contents.full_metadata()
    return list(metadata.header.get(NAME, {}).get("axes", ())) == list(metadata.arrangement.names)


def write(path: Path, contents: Contents) -> None:
    """Write an image of one resolution, in its source's version."""
    metadata = contents.full_metadata()
    header, version, arrangement = (
        metadata.header[NAME],
        metadata.header["zarr"],
        metadata.arrangement,
    )
    steps = [{"type": "scale", "scale": [axis.spacing or 1.0 for axis in arrangement.axes]}]
    if any(start := metadata.particulars.get(NAME, ())):
        steps.append({"type": "translation", "translation": start})
    axes = list(header["axes"].values())
    image = {"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": steps}]}
    display = {"omero": header["omero"]} if "omero" in header else {}
    attributes: dict[str, Any] = {"multiscales": [image | {"version": "0.4"}], **display}
    layout: dict[str, Any] = {"chunk_key_encoding": {"name": "v2", "separator": "/"}}
    if version > 2:
        attributes = {"ome": {"version": "0.5", "multiscales": [image], **display}}
        layout = {"dimension_names": [axis["name"] for axis in axes]}
    group = optional("zarr", "zarr").create_group(path, zarr_format=version, attributes=attributes)
    chunks = DatasetPlan(contents).chunks()
    array = group.create_array(
        "0", shape=arrangement.shape, dtype=contents.dtype, chunks=chunks, **layout
    )
    for index, box in contents.boxes():
        array[index] = box
