"""Listing the sheets, variables and other parts of a file, which replacing it could lose."""

import json
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from undiffuse.errors import optional

# The CF attributes by which a variable names the others that only describe it.
REFERENCES = ("coordinates", "bounds", "climatology", "grid_mapping")
VARIABLE = "the variable {!r}"
ZARR_NODES = ("zarr.json", ".zgroup", ".zarray")
# The files of a store besides its nodes: attributes, chunks, and what file browsers leave.
ZARR_FILES = re.compile(r"\.zattrs|\.zmetadata|c|(c\.)?\d+(\.\d+)*|\.DS_Store|Thumbs\.db")


@dataclass
class Inventory:
    """The parts of a file, each as a message names it.

    Attributes:
        data: Variables and images. A result may hold any of them.
        subordinate: Parts that go with the data, such as coordinates, or the pages of one image.
        foreign: Parts that no result holds, such as a second sheet or a stray file in a store.
    """

    data: set[str] = field(default_factory=set)
    subordinate: set[str] = field(default_factory=set)
    foreign: set[str] = field(default_factory=set)


class _Variable(NamedTuple):
    dimensions: Any
    attributes: Mapping[str, Any]


def _add_group(found: Inventory, prefix: str, variables: Mapping[str, _Variable]) -> None:
    """Add the variables of the group whose path is `prefix`, which is empty for the root."""
    referred: set[str] = set()
    for name, (dimensions, attributes) in variables.items():
        words = " ".join(str(attributes.get(key, "")) for key in REFERENCES)
        referred |= {*(dimensions or ()), *words.replace(":", " ").split()} - {name}
    for name in variables:
        part = found.subordinate if name in referred else found.foreign if prefix else found.data
        part.add(VARIABLE.format(prefix + name))


def _netcdf(path: Path) -> Inventory:
    found = Inventory()
    with warnings.catch_warnings(action="ignore"):  # Its wheels warn of NumPy's size on import.
        library = optional("netCDF4", "netcdf")
    with library.Dataset(path.resolve()) as file:
        groups = [file]
        for group in groups:
            groups += group.groups.values()
            own = {name: _Variable(v.dimensions, v.__dict__) for name, v in group.variables.items()}
            _add_group(found, f"{group.path}/".lstrip("/"), own)
    return found


def is_zarr(path: Path) -> bool:
    """Return whether a directory is a Zarr group or array."""
    return any((path / name).is_file() for name in ZARR_NODES)


def _zarr_array(node: Path) -> _Variable | None:
    """Read the metadata of a node, in version 2 or 3 of the format. A group gives None."""
    if (node / ".zarray").is_file():
        file = node / ".zattrs"
        attributes = json.loads(file.read_bytes()) if file.is_file() else {}
        return _Variable(attributes.get("_ARRAY_DIMENSIONS"), attributes)
    about = json.loads((node / "zarr.json").read_bytes()) if (node / "zarr.json").is_file() else {}
    if about.get("node_type") != "array":
        return None
    return _Variable(about.get("dimension_names"), about.get("attributes", {}))


def _strays(folder: Path) -> Iterator[Path]:
    """Yield the entries of a Zarr store that are no part of it."""
    for entry in folder.iterdir():
        if entry.is_dir() and (ZARR_FILES.fullmatch(entry.name) or is_zarr(entry)):
            yield from _strays(entry)
        elif entry.name not in ZARR_NODES and not ZARR_FILES.fullmatch(entry.name):
            yield entry


def _zarr(path: Path) -> Inventory:
    found = Inventory(foreign={f"the file {stray.relative_to(path)}" for stray in _strays(path)})
    groups = [path]
    for group in groups:
        nodes = {node: _zarr_array(node) for node in group.iterdir() if is_zarr(node)}
        groups += [node for node, array in nodes.items() if array is None]
        prefix = "".join(f"{name}/" for name in group.relative_to(path).parts)
        _add_group(found, prefix, {node.name: array for node, array in nodes.items() if array})
    return found


def used_sheets(path: Path) -> list[str]:
    """Name a workbook's sheets that hold values or are charts, whether or not they are hidden."""
    with path.open("rb") as file:
        book = optional("openpyxl", "tables").load_workbook(file, read_only=True)
        names = [chart.title for chart in book.chartsheets]
        for sheet in book:
            sheet.reset_dimensions()
            if any(cell is not None for row in sheet.values for cell in row):
                names.append(sheet.title)
    return names


def _workbook(path: Path) -> Inventory:
    """List a workbook's sheets as foreign if it has several, since a result has only one."""
    names = used_sheets(path)
    return Inventory(foreign={f"the sheet {name!r}" for name in names if len(names) > 1})


def _tiff(path: Path) -> Inventory:
    """List a TIFF's pages: as parts of one image if it has one series, and otherwise as data."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        series = file.series
        count = sum(each.size // each.keyframe.size for each in series)
    pages = {f"page {number}" for number in range(1, count + 1)}
    return Inventory(data=pages) if series[1:] else Inventory(subordinate=pages)


# For each format of several parts: the endings of its names, its first bytes, and its lister.
CONTAINERS: list[tuple[tuple[str, ...], tuple[bytes, ...], Callable[[Path], Inventory]]] = [
    ((".nc", ".nc4", ".netcdf", ".cdf"), (b"CDF", b"\x89HDF"), _netcdf),
    ((".xlsx",), (b"PK", b"\xd0\xcf\x11\xe0"), _workbook),
    ((".tif", ".tiff"), (b"II", b"MM"), _tiff),
]


def inventory(path: Path) -> Inventory:
    """List a file's or a store's parts. Any other format holds one thing, and lists none."""
    if is_zarr(path):
        return _zarr(path)
    for endings, signatures, lister in CONTAINERS:
        if path.suffix.lower() in endings and path.is_file():
            with path.open("rb") as file:
                signed = file.read(4).startswith(signatures)
            return lister(path) if signed else Inventory()
    return Inventory()
