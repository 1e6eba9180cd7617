"""Images whose last channel is opacity: (..., H, W, 2) for grey, or (..., H, W, 4) for colour."""

from collections.abc import Callable

import numpy as np


def opaque(dtype: np.dtype) -> float:
    """Return the alpha of an opaque pixel, which is also the value of white."""
    return np.iinfo(dtype).max if dtype.kind in "iu" else 1.0


def _cast(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return (values if dtype.kind == "f" else values.round().clip(max=opaque(dtype))).astype(dtype)


def over_white(images: np.ndarray) -> np.ndarray:
    """Composite over white: colour alpha + white (1 - alpha). Grey loses its channel axis."""
    white = opaque(images.dtype)
    colour, alpha = images[..., :-1], images[..., -1:]
    if (alpha != white).any():
        colour = _cast(white - (white - colour) * (alpha / white), images.dtype)
    return colour[..., 0] if colour.shape[-1] == 1 else colour


def with_alpha(images: np.ndarray) -> np.ndarray:
    """Append an opaque alpha channel to images of shape (..., H, W, C)."""
    return np.concatenate([images, np.full_like(images[..., :1], opaque(images.dtype))], -1)


def nearest_known(unknown: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each pixel, the row and column of the nearest one that is not `unknown`."""
    from scipy.ndimage import distance_transform_edt

    rows, columns = distance_transform_edt(unknown, return_distances=False, return_indices=True)
    return rows, columns


def resample(images: np.ndarray, resize: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Resize with each pixel's colour weighted by its alpha, so that hidden colours stay hidden."""
    weighted = images.astype(np.float64)
    weighted[..., :-1] *= weighted[..., -1:]
    result = resize(weighted)
    result[..., :-1] /= np.where(result[..., -1:] > 0, result[..., -1:], 1)
    return _cast(result, images.dtype)
