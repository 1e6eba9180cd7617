"""Reading and writing the XML metadata of OME-TIFFs."""

from collections.abc import Mapping
from typing import Any
from xml.etree import ElementTree

from undiffuse.files.arrays.tiff_conventions import TiffConvention, TiffMetadata
from undiffuse.files.metadata.axes import Axis
from undiffuse.files.metadata.record import Metadata
from undiffuse.files.metadata.units import unit_of

STEPS = {"X": "PhysicalSizeX", "Y": "PhysicalSizeY", "Z": "PhysicalSizeZ", "T": "TimeIncrement"}
LENGTHS, TIMES = ("km", "m", "cm", "mm", "µm", "nm", "pm", "Å"), ("d", "h", "min", "s", "ms", "µs")
COMPUTED_KEYS = ("ID", "SamplesPerPixel", "TheT", "TheZ", "TheC")  # tifffile works these out.


def _kept_attributes(element: Any) -> dict[str, str]:
    return {name: value for name, value in element.attrib.items() if name not in COMPUTED_KEYS}


def read_metadata(file: Any, series: int) -> TiffMetadata:
    """Read one image's spacing, channels, description and planes from the OME-XML."""
    image = ElementTree.fromstring(file.ome_metadata).findall("{*}Image")[series]
    pixels = image.findall("{*}Pixels")[0]
    steps = {
        letter: (
            float(pixels.attrib[name]),
            pixels.get(f"{name}Unit", "s" if letter == "T" else "µm"),
        )
        for letter, name in STEPS.items()
        if name in pixels.attrib
    }
    channels = [_kept_attributes(channel) for channel in pixels.findall("{*}Channel")]
    names = [channel["Name"] for channel in channels if "Name" in channel]
    texts = {name: image.findtext(f"{{*}}{name}") for name in ("Description", "AcquisitionDate")}
    about = {name: text for name, text in ({"Name": image.get("Name")} | texts).items() if text}
    planes = [
        ({letter: int(plane.get(f"The{letter}", 0)) for letter in "TZC"}, _kept_attributes(plane))
        for plane in pixels.findall("{*}Plane")
    ]
    return TiffMetadata(
        steps, names, {"channels": channels, "steps": steps}, {"about": about, "planes": planes}
    )


def _planes(planes: list[Any], axes: Mapping[str, Axis]) -> list[dict[str, str]] | None:
    """Return each plane's time and position in page order, or None unless every page has them."""
    letters = [letter for letter in axes if letter not in "YXS"]
    count = 1
    for letter in letters:
        count *= axes[letter].size
    if len(planes) != count or not set(letters) <= set("TZC"):
        return None
    return [own for _, own in sorted(planes, key=lambda p: [p[0][letter] for letter in letters])]


def write_options(metadata: Metadata, axes: Mapping[str, Axis]) -> dict[str, Any]:
    """Return the arguments with which tifffile writes `metadata` as OME-XML."""
    header, particulars = metadata.header.get("ome", {}), metadata.particulars.get("ome", {})
    described = {"axes": "".join(axes), **particulars.get("about", {})}
    steps = {k: step for k, step in header.get("steps", {}).items() if k not in axes}
    for letter, axis in axes.items():
        unit = unit_of(axis.unit or "")
        if axis.spacing and (unit in (TIMES if letter == "T" else LENGTHS) or header):
            steps[letter] = axis.spacing, axis.unit if header else unit
    for letter in steps.keys() & STEPS.keys():
        described[STEPS[letter]], described[f"{STEPS[letter]}Unit"] = steps[letter]
    channels = header.get("channels") or [{"Name": name} for name in metadata.channel_names() or ()]
    if len(channels) == (axes["C"].size if "C" in axes else 1):
        described["Channel"] = channels
    if planes := _planes(particulars.get("planes", []), axes):
        described["Plane"] = planes
    return {"metadata": described}


CONVENTION = TiffConvention(
    "ome", ".ome.tif", read_metadata, write_options, "TQ", "?bBhHiIfd", None, {"ome": True}
)
