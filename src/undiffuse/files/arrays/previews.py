"""Previews of a batch: a grid of images, or a plot of signals or vectors."""

import math

import numpy as np
from PIL import Image

from undiffuse.errors import InputError
from undiffuse.files.arrays.base import Contents
from undiffuse.files.arrays.transparency import opaque
from undiffuse.files.geometry import channels_first

MOST_PIXELS = 2**26
GAP = np.array([176, 160, 128], np.uint8)  # The colour of NaN among greys: a dull sand.


def refuse_huge_picture(values: int) -> None:
    """Raise an InputError if a preview cannot show this many values."""
    if values > MOST_PIXELS:
        raise InputError("These are too many items to show in a picture: write .npy or a folder.")


def _grid(tiles: np.ndarray, lone: bool) -> Image.Image:
    """Lay out uint8 tiles, (N, H, W, C), in a square grid with a border around each.

    A single `lone` image keeps its own size.
    """
    if lone and len(tiles) == 1:
        return Image.fromarray(tiles[0, ..., 0] if tiles.shape[-1] == 1 else tiles[0])
    zoom = math.ceil(28 / max(tiles.shape[1:3]))
    tiles = tiles.repeat(zoom, 1).repeat(zoom, 2)
    columns = len(tiles) if len(tiles) <= 8 else math.ceil(math.sqrt(len(tiles)))
    tiles = np.pad(tiles, ((0, -len(tiles) % columns), (1, 1), (1, 1), (0, 0)), constant_values=128)
    sheet = np.vstack(
        [np.hstack(list(row)) for row in tiles.reshape(-1, columns, *tiles.shape[1:])]
    )
    return Image.fromarray(sheet[..., 0] if sheet.shape[-1] == 1 else sheet)


def _images(batch: np.ndarray, contents: Contents) -> Image.Image:
    """Draw a grid of images: three channels as RGB, and other counts side by side in grey.

    A volume shows its middle slice.
    """
    if batch.ndim == 5:
        batch = batch[:, :, batch.shape[2] // 2]
    low, high = (
        np.array(end, np.float64)[:, None, None] for end in (contents.black, contents.white)
    )
    if contents.dtype == "uint8" and high.max() > 127:
        tiles = batch
    else:
        unit = (batch - low) / np.where(high > low, high - low, 1)
        tiles = (255 * np.nan_to_num(unit, nan=0.5).clip(0, 1)).round().astype(np.uint8)
    if contents.alpha:
        opacity = np.nan_to_num(batch[:, -1:] / opaque(batch.dtype)).clip(0, 1)
        tiles = np.concatenate([tiles[:, :-1], (255 * opacity).round().astype(np.uint8)], 1)
    if tiles.shape[1] == 3 or contents.alpha:
        return _grid(np.moveaxis(tiles, 1, -1), contents.lone)
    grey, gaps = (
        np.concatenate(list(each.swapaxes(0, 1)[:8]), -1)[..., None]
        for each in (tiles, np.isnan(batch))
    )
    return _grid(np.where(gaps, GAP, grey) if gaps.any() else grey, contents.lone)


def _plot(batch: np.ndarray) -> Image.Image:
    """Plot signals as lines, scalars as a histogram, and vectors by their first two columns."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    canvas = FigureCanvasAgg(Figure((6, 6), dpi=90))
    if batch.ndim == 3:
        panels = canvas.figure.subplots(min(len(batch), 8), sharex=True, squeeze=False)
        for axes, signal in zip(panels.flat, batch, strict=False):
            axes.plot(signal.T, linewidth=1)
    elif batch.shape[1] == 1:
        canvas.figure.subplots().hist(batch[np.isfinite(batch)].astype(float), bins=60)
    else:
        axes = canvas.figure.subplots()
        axes.scatter(batch[:, 0], batch[:, 1], s=4, linewidths=0)
        axes.set(xlabel="column 0", ylabel="column 1")
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def picture(batch: np.ndarray, contents: Contents) -> Image.Image:
    """Return an 8-bit preview of a batch of items, which `contents` describes."""
    batch = channels_first(batch, contents.channel_axis)
    return _images(batch, contents) if batch.ndim > 3 else _plot(batch)
