"""Reading and writing the metadata of ImageJ TIFFs."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from undiffuse.files.arrays.tiff_conventions import TiffConvention, TiffMetadata, pixel_size
from undiffuse.files.metadata.axes import Axis
from undiffuse.files.metadata.record import Metadata
from undiffuse.files.metadata.units import unit_of

COMPUTED_KEYS = (
    "ImageJ",
    "images",
    "channels",
    "slices",
    "frames",
    "hyperstack",
)  # tifffile writes them.
PER_IMAGE_KEYS = ("Labels", "Info", "Ranges", "min", "max", "ROI", "Overlays", "Properties")
TIME_KEYS = ("finterval", "fps", "tunit")


def read_metadata(file: Any, series: int) -> TiffMetadata:
    """Read the spacing, the channel names and the rest of ImageJ's description."""
    about = {
        name: value for name, value in file.imagej_metadata.items() if name not in COMPUTED_KEYS
    }
    unit, steps = about.get("unit"), {}
    for letter, size in pixel_size(file).items():
        if unit or size != 1:
            steps[letter] = size, unit_of(str(about.get(f"{letter.lower()}unit", unit or "")))
    if "spacing" in about:
        steps["Z"] = abs(float(about["spacing"])), unit_of(str(about.get("zunit", unit or "")))
    if "finterval" in about:
        steps["T"] = float(about["finterval"]), unit_of(str(about.get("tunit", "s")))
    labels, channels = about.get("Labels"), file.imagej_metadata.get("channels", 1)
    periodic = isinstance(labels, list) and labels == labels[:channels] * (len(labels) // channels)
    names = labels[:channels] if labels and periodic else []
    particulars = {name: about.pop(name) for name in PER_IMAGE_KEYS if name in about}
    if (colours := file.pages[0].colormap) is not None:
        about["colormap"] = colours
    return TiffMetadata(steps, names, about, particulars)


def _unit(axis: Axis, own: Any) -> str:
    """Return an axis's unit as its source spelt it, or else in ASCII, as ImageJ needs."""
    unit = unit_of(axis.unit or "")
    if own and unit_of(str(own)) == unit:
        return str(own)
    return {"s": "sec"}.get(unit, unit.replace("µ", "u").encode("ascii", "replace").decode())


def write_options(metadata: Metadata, axes: Mapping[str, Axis]) -> dict[str, Any]:
    """Return the arguments with which tifffile writes `metadata` as ImageJ's description."""
    about = {**metadata.header.get("imagej", {}), **metadata.particulars.get("imagej", {})}
    result: dict[str, Any] = {}
    x, y, z, time = (axes.get(letter) for letter in "XYZT")
    if x and y and x.spacing and y.spacing:
        result["resolution"] = 1 / x.spacing, 1 / y.spacing
        if x.unit:
            about["unit"] = _unit(x, about.get("unit"))
    if z and z.spacing:
        about["spacing"] = z.spacing
    elif z:
        about.pop("spacing", None)
    for name, axis in {"yunit": y, "zunit": z}.items():
        if x and axis and axis.unit and axis.unit != x.unit:
            about[name] = _unit(axis, about.get(name))
    if time and time.spacing:
        about["finterval"] = time.spacing
        if time.unit and time.unit != "s":
            about["tunit"] = _unit(time, about.get("tunit"))
    elif time and time.role != "T":
        about = {name: value for name, value in about.items() if name not in TIME_KEYS}
    pages = math.prod(axis.size for letter, axis in axes.items() if letter not in "YXS")
    if "Labels" not in about and "C" in axes and (names := metadata.channel_names()):
        about["Labels"] = names * (pages // len(names))
    if (colours := about.pop("colormap", None)) is not None:
        result["colormap"] = np.asarray(colours)
    return result | {"metadata": about | {"axes": "".join(axes)}}


CONVENTION = TiffConvention(
    "imagej", ".tif", read_metadata, write_options, "TZ", "BHhf", "TZCYXS", {"imagej": True}
)
