"""The conventions by which a TIFF names its axes. `SHAPED` is tifffile's own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from undiffuse.files.metadata.axes import Axis
from undiffuse.files.metadata.record import Metadata
from undiffuse.files.metadata.units import unit_of

# The ResolutionUnit for centimetres. Inches are for printing, and say nothing of a measurement.
CENTIMETRE = 3


class TiffMetadata(NamedTuple):
    """A TIFF's metadata.

    `steps` has each axis's spacing and unit, by its letter. `header` and `particulars` go into the
    fields of `Metadata` that have those names.
    """

    steps: Mapping[str, tuple[float, str]]
    channel_names: list[str]
    header: dict[str, Any]
    particulars: dict[str, Any]


@dataclass(frozen=True)
class TiffConvention:
    """One way to store axes and spacing in a TIFF: OME's, ImageJ's or tifffile's.

    Attributes:
        read_metadata: Reads the description of an open file's series.
        write_options: The arguments of tifffile's `write`, given the axes by their letters.
        spare: The letters that an axis without one may take.
        types: The dtypes that it can store, as NumPy's character codes.
        order: The order of the axes' letters, if the convention fixes it.
        writer_arguments: The arguments of tifffile's `TiffWriter`.
    """

    name: str
    ending: str
    read_metadata: Callable[[Any, int], TiffMetadata]
    write_options: Callable[[Metadata, Mapping[str, Axis]], dict[str, Any]]
    spare: str
    types: str
    order: str | None
    writer_arguments: Mapping[str, Any]


def pixel_size(file: Any) -> dict[str, float]:
    """Return a pixel's size along X and Y, from the resolution tags and in their unit."""
    ratios = {letter: file.pages[0].tags.valueof(f"{letter}Resolution") for letter in "XY"}
    return {letter: ratio[1] / ratio[0] for letter, ratio in ratios.items() if ratio and all(ratio)}


def _read_metadata(file: Any, series: int) -> TiffMetadata:
    page = file.pages[0]
    measured = page.photometric.name == "MINISBLACK" and page.tags.valueof("Orientation", 1) == 1
    metric = measured and page.tags.valueof("ResolutionUnit") == CENTIMETRE
    steps = {letter: (1e4 * size, "µm") for letter, size in pixel_size(file).items() if metric}
    about = (file.shaped_metadata or [{}])[0]
    return TiffMetadata(
        steps, [], {k: v for k, v in about.items() if k not in ("shape", "axes")}, {}
    )


def _write_options(metadata: Metadata, axes: Mapping[str, Axis]) -> dict[str, Any]:
    result: dict[str, Any] = {
        "metadata": {**metadata.header.get("shaped", {}), "axes": "".join(axes)}
    }
    per_centimetre = {"m": 0.01, "cm": 1, "mm": 10, "µm": 1e4, "nm": 1e7}
    plane = [axes[letter] for letter in "XY"]
    if all(axis.spacing and unit_of(axis.unit or "") in per_centimetre for axis in plane):
        result["resolution"] = [
            per_centimetre[unit_of(a.unit or "")] / (a.spacing or 1) for a in plane
        ]
        result["resolutionunit"] = CENTIMETRE
    return result


SHAPED = TiffConvention(
    "shaped", ".tif", _read_metadata, _write_options, "QIRM", "?bBhHiIlLqQefd", None, {"ome": False}
)
