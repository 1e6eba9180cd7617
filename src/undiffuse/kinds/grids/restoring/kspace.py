"""Undersampled MRI with one coil, as complex k-space or as its zero-filled image."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from undiffuse.errors import InputError
from undiffuse.files.arrays.formats import is_file, open_arrays, pick
from undiffuse.files.geometry import channels_back, channels_first
from undiffuse.files.items import Items
from undiffuse.kinds.grids.reading import GridModel
from undiffuse.kinds.grids.restoring.optics import read_pattern
from undiffuse.kinds.grids.restoring.problem import Problem, Size, grids_of, posed, read_images
from undiffuse.sampling import fourier_sampling
from undiffuse.settings import Restoring

OUTERMOST = 0.1  # The share of the measured frequencies that is taken to hold only noise.
CENTRE = "centre it, as numpy.fft.fftshift does"


def _complex_values(data: Any, key: str | None) -> np.ndarray | None:
    """Return the array of a file or of an array-like if it is complex, and else None."""
    if isinstance(data, str | os.PathLike) and is_file(Path(data)):
        with open_arrays(Path(data)) as arrays:
            data = pick(arrays, key, Path(data)).values
    data = data.detach().cpu().resolve_conj() if isinstance(data, Tensor) else data
    return np.asarray(data) if "complex" in str(getattr(data, "dtype", "")) else None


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


def _from_spectra(model: GridModel, values: np.ndarray, origin: str, source: Any) -> Problem:
    codec, rank = model.codec, len(model.codec.layout.spatial)
    grey = codec.layout.channels == 1 and not (values.ndim == rank + 2 and codec.channel_axis)
    axis = None if grey else codec.channel_axis
    lone = values.ndim == rank + (not grey)
    values = values[None] if lone else values
    if values.ndim != rank + 1 + (not grey):
        raise InputError(
            f"{origin} has shape {values.shape}, but the model's items have shape {codec.shape}. "
            "Several coils must first be combined into one."
        )
    spectra = channels_first(values, axis)
    mask = _read_mask(source, spectra.shape[2:])
    if np.abs(np.nan_to_num(spectra[0])).sum(0).argmax() == 0 and spectra[0].any():
        raise InputError(f"{origin} has the frequency 0 in its corner: {CENTRE}.")
    blank = channels_back(np.broadcast_to(np.float32(0), spectra.shape), axis)
    return Problem(
        Items(blank, origin, lone=lone),
        lambda rows: np.where(mask, spectra[rows.start : rows.stop], np.nan).astype(np.complex64),
        fourier_sampling(torch.from_numpy(mask)),
        lambda batch: _noise(batch, mask),
    )


def undersampled(model: GridModel, data: Any, settings: Restoring) -> Problem:
    """Pose the reconstruction of real images from some of their Fourier coefficients.

    Real data is the zero-filled image: its magnitude, or its real part if any value is negative.
    """
    if (values := _complex_values(data, settings.key)) is not None:
        origin = str(data) if isinstance(data, str | os.PathLike) else "the data"
        return _from_spectra(model, values, origin, settings.kspace_mask)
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
