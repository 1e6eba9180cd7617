"""NIfTI-1 and NIfTI-2 files, through nibabel. Their axes are x, y, z, time and then components."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from undiffuse.errors import InputError, optional
from undiffuse.files.arrays.base import Arrays, Contents, Format
from undiffuse.files.arrays.reordered import ReorderedArray
from undiffuse.files.arrays.stacks import Stack
from undiffuse.files.disk.chunk_cache import BLOCK
from undiffuse.files.limits import refuse_unpacking
from undiffuse.files.metadata.arrangement import Arrangement, Index
from undiffuse.files.metadata.axes import Axis
from undiffuse.files.metadata.packing import Packing
from undiffuse.files.metadata.record import VOXEL_AXES, Metadata
from undiffuse.files.metadata.units import unit_of
from undiffuse.files.metadata.variables import Variable

NAMES, ROLES = (*VOXEL_AXES, "time", "component", "sixth", "seventh"), "XYZTCNN"
LENGTHS = {"m": "meter", "mm": "mm", "µm": "micron"}
TIMES = {"s": "sec", "ms": "msec", "µs": "usec"}
MOST_AT_ONCE = 2**26  # Values of a .nii.gz that are unpacked in one piece.
LONGEST_AXIS = 2**15 - 1  # The longest axis that NIfTI-1 can hold.


class _Voxels:
    """Voxels that are read on demand. Scaled 16-bit integers become float32, not float64."""

    def __init__(self, proxy: Any) -> None:
        self._proxy, self.shape, self.scaled = (
            proxy,
            proxy.shape,
            (proxy.slope, proxy.inter) != (1, 0),
        )
        self.dtype = np.result_type(proxy.dtype, np.float32) if self.scaled else proxy.dtype

    def __getitem__(self, index: Index) -> np.ndarray:
        return np.asarray(self._proxy[index], self.dtype)


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence nibabel, which logs each header field that it repairs."""
    logger = logging.getLogger("nibabel.global")
    before, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = before


def _axes(header: Any) -> tuple[Axis, ...]:
    space, time = (None if unit == "unknown" else unit_of(unit) for unit in header.get_xyzt_units())
    units = (space, space, space, time)
    steps = [float(str(step)) or None for step in header.get_zooms()[:4]]
    return tuple(
        Axis(NAMES[at], int(size), ROLES[at], *((steps[at], units[at]) if at < 4 else ()))
        if size > 1 or at != 4
        else Axis(NAMES[at], 1, "N")
        for at, size in enumerate(header.get_data_shape())
    )


def stack(path: Path, key: str | None) -> Stack:
    """Open a NIfTI file with its axes, affine and header. Voxels are read on demand."""
    if key is not None:
        raise InputError(f"{path} holds a single array: leave `key` out.")
    packed = path.suffix.lower() == ".gz"
    with _quiet():
        image = optional("nibabel", "nifti").load(path, mmap=False)
    proxy, header = image.dataobj, image.header
    size = math.prod(proxy.shape) * proxy.dtype.itemsize
    refuse_unpacking(size if packed else 0, path)
    if not packed and proxy.offset + size > path.stat().st_size:
        raise ValueError("it is cut short")
    planes = BLOCK // math.prod(proxy.shape[:2]) + 1 if packed else 1
    chunks = (*proxy.shape[:2], planes, 1, 1, 1, 1)[: len(proxy.shape)]
    if packed and math.prod(proxy.shape) <= MOST_AT_ONCE:
        chunks = proxy.shape
    elif packed:  # Unless it stays open, each block is unpacked from the file's start.
        with _quiet():
            proxy = type(image).from_filename(path, mmap=False, keep_file_open=True).dataobj
    voxels = _Voxels(proxy)
    packing = {"dtype": proxy.dtype.name, "scale_factor": proxy.slope, "add_offset": proxy.inter}
    extensions = [(each.get_code(), each.content) for each in header.extensions]
    placed = bool(header["sform_code"] or header["qform_code"])  # Otherwise the affine is a guess.
    metadata = Metadata(
        ".nii.gz" if packed else ".nii",
        Arrangement(_axes(header)),
        (Variable(encoding=packing if voxels.scaled else {}),),
        affine=image.affine,
        header={"nifti": np.frombuffer(header.binaryblock, np.uint8), "placed": placed},
        particulars={"nifti": extensions},
    )
    return Stack(voxels, metadata, str(path), chunks=chunks, compressed=packed)


def read(path: Path) -> Iterator[Arrays]:
    """Yield the array with its axes reversed, as items have them, less extra axes of size 1."""
    values = stack(path, None).values[()]
    yield {"": values.squeeze(tuple(at for at in range(3, values.ndim) if values.shape[at] == 1)).T}


def _slots(metadata: Metadata) -> list[Axis | None]:
    """Return the axis that goes in each of NIfTI's dimensions, or None for an unused one.

    An axis without a dimension of its own takes that of time, if it is free.
    """
    arrangement, slots = metadata.arrangement, {}
    roles, native = arrangement.roles(), "nifti" in metadata.header
    for axis in arrangement.axes:
        if native and axis.name in NAMES:
            slots[NAMES.index(axis.name)] = axis
    for axis in sorted(arrangement.axes, key=lambda axis: roles[axis.name] == "N"):
        if axis not in slots.values():
            own = [ROLES.index(roles[axis.name])] if roles[axis.name] != "N" else []
            free = [at for at in (*own, 3, 5, 6, 4) if at not in slots]
            if not free:
                raise InputError("A NIfTI file has too few axes for these items: write .nc.")
            # Draws follow the last axis, so that a series does not get an empty fifth.
            slots[4 if free[0] == 5 and 4 not in slots else free[0]] = axis
    return [slots.get(at) for at in range(max(slots) + 1)]


def _new_header(metadata: Metadata, shape: list[int]) -> Any:
    """Copy the source's header, or make an empty one. A very long axis needs NIfTI-2."""
    nibabel = optional("nibabel", "nifti")
    block = np.asarray(metadata.header.get("nifti", []), np.uint8).tobytes()
    kind = (
        nibabel.Nifti2Header
        if len(block) == nibabel.Nifti2Header.sizeof_hdr
        else nibabel.Nifti1Header
    )
    header = kind(block or None).as_byteswapped("=")
    if max(shape) > LONGEST_AXIS and kind is nibabel.Nifti1Header:
        header = nibabel.Nifti2Header.from_header(header, check=False)
        header["sizeof_hdr"] = header.sizeof_hdr
    header["magic"], header["vox_offset"] = header.single_magic, 0
    if "nifti" not in metadata.particulars:
        header["cal_min"] = header["cal_max"] = 0
    for code, content in metadata.particulars.get("nifti", ()):
        header.extensions.append(nibabel.nifti1.Nifti1Extension(code, content))
    return header


def _set_geometry(header: Any, metadata: Metadata, slots: list[Axis | None]) -> None:
    """Set the voxel's size, the units and the affine."""
    forms = header.get_sform(coded=True), header.get_qform(coded=True)
    before = header.get_best_affine() if any(code for _, code in forms) else None
    space, time = header.get_xyzt_units()
    steps = [float(step) for step in header["pixdim"][1:8]]
    for at, axis in [(at, axis) for at, axis in enumerate(slots) if axis]:
        steps[at], unit = axis.spacing or 1.0, unit_of(axis.unit or "")
        if at < 3:
            space = LENGTHS.get(unit, space)
        elif at == 3:
            time = TIMES.get(unit, time if axis.spacing else "unknown")
    header.set_data_shape([axis.size if axis else 1 for axis in slots])
    affine = np.diag([*steps[:3], 1]) if metadata.affine is None else metadata.affine
    if before is None and "nifti" not in metadata.header:
        header.set_sform(affine, "aligned")
    elif before is not None and not np.allclose(before, affine):
        change = np.linalg.pinv(before) @ affine
        for (form, code), put in zip(forms, (header.set_sform, header.set_qform), strict=True):
            if code:
                put(form @ change, int(code))
    header["pixdim"][1:8] = steps
    header.set_xyzt_units(space, time)


def write(path: Path, contents: Contents) -> None:
    """Write a NIfTI file. Scaled integers stay so if all values fit, and else become floats."""
    metadata = contents.full_metadata()
    slots = _slots(metadata)
    header = _new_header(metadata, [axis.size for axis in slots if axis])
    _set_geometry(header, metadata, slots)
    values = ReorderedArray(contents, [axis.name for axis in reversed(slots) if axis])
    plane = math.prod(values.shape[-2:])
    packing = Packing.of(
        metadata.variables[0] if "nifti" in metadata.header else Variable(), contents.dtype
    )
    if packing.dtype.kind != "f" and not all(map(packing.holds, values.pieces(plane))):
        packing = Packing.of(Variable(), contents.dtype)
    header.set_data_dtype(packing.dtype)
    scaling = packing.attributes.get("scale_factor", 1), packing.attributes.get("add_offset", 0)
    header.set_slope_inter(*scaling)
    with optional("nibabel.openers", "nifti").Opener(path, "wb") as file:
        header.write_to(file)
        file.write(bytes(int(header.get_data_offset()) - file.tell()))
        for piece in values.pieces(plane):
            file.write(packing.pack(piece).tobytes())


def check(contents: Contents) -> None:
    """Raise an InputError if nibabel is missing, or if NIfTI cannot hold the items' axes."""
    optional("nibabel", "nifti")
    if len(contents.full_metadata().arrangement.grid) < 2:
        raise InputError("A NIfTI file holds images, and these items are none: write .npy or .nc.")
    _slots(contents.full_metadata())


FORMAT = Format((".nii", ".nii.gz"), read, write, check, stack=stack)
