"""Undersampled MRI with one coil, as complex k-space or as its zero-filled image."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from undiffuse.errors import InputError
from undiffuse.files.arrays.formats import is_file, open_stack
from undiffuse.files.arrays.stacks import AxisOptions, to_items
from undiffuse.files.geometry import channels_first
from undiffuse.files.items import Items
from undiffuse.files.sources import with_nan_in_gaps
from undiffuse.kinds.grids.reading import GridModel
from undiffuse.kinds.grids.restoring.optics import read_pattern
from undiffuse.kinds.grids.restoring.problem import (
    Problem,
    Size,
    as_batch,
    channel_axis_of,
    grids_of,
    posed,
    read_images,
)
from undiffuse.sampling import fourier_sampling
from undiffuse.settings import Restoring

OUTERMOST = 0.1  # The share of the measured frequencies that is taken to hold only noise.
CENTRE = "centre it, as numpy.fft.fftshift does"


def _complex_values(data: Any, settings: Restoring) -> np.ndarray | None:
    """Return the array of a file or of an array-like if it is complex, and else None."""
    if isinstance(data, str | os.PathLike):
        if not is_file(Path(data)):
            return None
        stack = open_stack(Path(data), settings.key)
        if stack and np.dtype(stack.values.dtype).kind != "c":
            return None
    elif "complex" not in str(getattr(data, "dtype", "")):
        return None
    values = with_nan_in_gaps(data, settings.key, None)
    return values if values.dtype.kind == "c" else None


def _laid_out(
    model: GridModel, data: Any, values: np.ndarray, settings: Restoring
) -> tuple[Items, np.ndarray]:
    """Return blank real items with the metadata of complex data, and its values as a batch."""
    is_path, (channels, *spatial) = isinstance(data, str | os.PathLike), model.codec.layout.shape
    stack = open_stack(Path(data), settings.key) if is_path else None
    if stack and stack.declared:
        blank = replace(stack, values=np.zeros(stack.values.shape, np.float32))
        items = to_items([blank], AxisOptions(settings.axes, rank=len(spatial), channels=channels))
        assert items.metadata
        whole = stack.values[tuple(slice(0, axis.size) for axis in stack.axes)]
        return items, items.metadata.arrangement.to_items(np.asarray(whole))
    blank_values = np.broadcast_to(np.float32(0), values.shape)
    items = as_batch(model, Items(blank_values, str(data) if is_path else "the data"))
    return items, values[None] if items.lone else values


def _read_mask(source: Any, size: Size) -> np.ndarray:
    """Read which frequencies were measured. A mask of lines has one entry for each column."""
    mask = read_pattern(source, len(size), "`kspace_mask`") != 0
    fits = all(own in (1, side) for own, side in zip(mask.shape[::-1], size[::-1], strict=False))
    if mask.ndim > len(size) or not fits:
        raise InputError(
            f"`kspace_mask` has shape {mask.shape}, but the data's items have size {size}."
        )
    mask = np.broadcast_to(mask, size).copy()
    if not mask.any():
        raise InputError("`kspace_mask` is 0 everywhere. Nonzero means measured.")
    if mask.flat[0] and not mask[tuple(side // 2 for side in size)]:
        raise InputError(f"`kspace_mask` has its corner and not its centre: {CENTRE}.")
    return mask


def _noise(spectra: np.ndarray, mask: np.ndarray) -> float:
    """Return the RMS of each part at the highest frequencies that were measured."""
    radius = sum(np.ix_(*(np.linspace(-1, 1, side) ** 2 for side in mask.shape)))
    outer = mask & (radius >= np.quantile(np.asarray(radius)[mask], 1 - OUTERMOST))
    return float(np.sqrt(np.nanmean(np.abs(spectra[..., outer]) ** 2) / 2))


def _from_complex(model: GridModel, items: Items, values: np.ndarray, source: Any) -> Problem:
    """Pose the problem of k-space, or of a zero-filled image, whose spectrum is 0 off the mask."""
    axis, rank = channel_axis_of(model, items), len(model.codec.layout.spatial)
    if values.ndim != 1 + rank + (axis is not None):
        raise InputError(
            f"{items.origin} has shape {values.shape}, but the model's items have shape "
            f"{model.codec.shape}. Several coils must first be combined into one."
        )
    grids, axes = channels_first(values, axis), tuple(range(2, 2 + rank))
    mask = _read_mask(source, grids.shape[2:])

    def transformed(images: np.ndarray) -> np.ndarray:
        spectra = np.fft.fftn(np.fft.ifftshift(images, axes), axes=axes, norm="ortho")
        return np.fft.fftshift(spectra, axes)

    first = np.nan_to_num(grids[np.newaxis, np.abs(grids).reshape(len(grids), -1).sum(1).argmax()])
    power = np.abs(transformed(first)) ** 2
    is_image = power.max() > 0 and power[..., ~mask].sum() < 1e-8 * power.sum()
    is_image &= power.max() > np.abs(first).max() ** 2  # With a full mask, the peak tells.
    if not is_image and first.any() and np.abs(first[0]).sum(0).argmax() == 0:
        raise InputError(f"{items.origin} has the frequency 0 in its corner: {CENTRE}.")

    def observed(rows: range) -> np.ndarray:
        part = grids[rows.start : rows.stop]
        return np.where(mask, transformed(part) if is_image else part, np.nan)

    operator = fourier_sampling(torch.from_numpy(mask))
    return Problem(items, observed, operator, lambda batch: _noise(batch, mask))


def undersampled(model: GridModel, data: Any, settings: Restoring) -> Problem:
    """Pose the reconstruction of real images from some of their Fourier coefficients.

    Real data is the zero-filled image: its magnitude, or its real part if any value is negative.
    """
    if (values := _complex_values(data, settings)) is not None:
        return _from_complex(model, *_laid_out(model, data, values, settings), settings.kspace_mask)
    items = read_images(model, data, settings)
    if not items.alike:
        raise InputError("The items differ in size, so no one `kspace_mask` fits them all.")
    mask = _read_mask(settings.kspace_mask, grids_of(model, items)(range(1)).shape[2:])
    signed = any((chunk < 0).any() for _, chunk in items.chunks())
    measure, axes = fourier_sampling(torch.from_numpy(mask)), tuple(range(2, 2 + mask.ndim))

    def operator(x: Tensor) -> Tensor:
        spectrum = torch.fft.ifftshift(measure(x), axes)
        image = torch.fft.fftshift(torch.fft.ifftn(spectrum, dim=axes, norm="ortho"), axes)
        return image.real if signed else image.abs()

    def noise(batch: np.ndarray) -> float:
        return 2**0.5 * _noise(measure(torch.from_numpy(np.nan_to_num(batch))).numpy(), mask)

    return posed(model, items, operator, noise)
