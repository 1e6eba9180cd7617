"""Spectra, histograms and correlations, in the data's units."""

from typing import Any

import numpy as np

from undiffuse.data.geometry import channels_first
from undiffuse.evaluation import page
from undiffuse.evaluation.page import Section
from undiffuse.evaluation.sets import Sets

CHANNELS = 6  # That are drawn.
QUANTILES = (0.001, 0.01, 0.5, 0.99, 0.999)


def spectrum(grids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cycles a cell, and the mean power there, of (N, *spatial). White noise gives its variance."""
    spatial, side = grids.shape[1:], max(grids.shape[1:])
    power = (np.abs(np.fft.fftn(grids, axes=range(1, grids.ndim), norm="ortho")) ** 2).mean(0)
    radius = np.linalg.norm(np.meshgrid(*map(np.fft.fftfreq, spatial), indexing="ij"), axis=0)
    rings = (radius * side).round().astype(int).ravel()
    kept = np.arange(1, side // 2 + 1)
    return kept / side, np.bincount(rings, power.ravel())[kept] / np.bincount(rings)[kept]


def _correlations(grids: np.ndarray) -> np.ndarray:
    values = grids[:, :256].swapaxes(0, 1).reshape(min(256, grids.shape[1]), -1)
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.nan_to_num(np.corrcoef(values))


def fields(sets: Sets) -> Section:
    own = {"samples": sets.samples, "real": sets.real, "reference": sets.reference}
    grids = {
        k: channels_first(x, sets.model.codec.channel_axis).astype(float) for k, x in own.items()
    }
    channels, figures, parts = grids["real"].shape[1], [], []
    for channel in range(min(channels, CHANNELS)):
        values, name = {k: x[:, channel] for k, x in grids.items()}, f"Channel {channel}"
        about: dict[str, Any] = {
            "quantiles": {k: np.quantile(x, QUANTILES).tolist() for k, x in values.items()}
        }
        edges = np.linspace(np.min([*values.values()]), np.max([*values.values()]), 41)
        shares = {k: np.histogram(x, edges)[0] / x.size for k, x in values.items()}
        parts.append(
            page.lines(
                f"{name}: histogram",
                (edges[1:] + edges[:-1]) / 2,
                shares,
                yscale="log",
                xlabel="value",
            )
        )
        if max(values["real"].shape[1:], default=0) > 3 and np.ptp(values["real"]):
            frequencies, power = (
                spectrum(values["real"])[0],
                {k: spectrum(x)[1].tolist() for k, x in values.items()},
            )
            about["spectrum"] = {"frequency": frequencies.tolist()} | power
            parts.append(
                page.lines(
                    f"{name}: power spectrum",
                    frequencies,
                    power,
                    xscale="log",
                    yscale="log",
                    xlabel="cycles a cell",
                )
            )
        figures.append(about)
    rows = (
        [f"{i}, {k}", *row]
        for i, about in enumerate(figures)
        for k, row in about["quantiles"].items()
    )
    parts.append(page.table(["Channel", *QUANTILES], rows, "Quantiles, with the tails"))
    result: dict[str, Any] = {"channels": figures}
    if channels > 1:
        matrices = {k: _correlations(x) for k, x in grids.items()}
        errors = {
            k: float(np.abs(matrices[k] - matrices["reference"]).max()) for k in ("samples", "real")
        }
        result["largest_correlation_error"] = errors
        parts += (
            page.table(
                [], matrices[k][:CHANNELS, :CHANNELS].round(2).tolist(), f"Correlations, {k}"
            )
            for k in ("samples", "reference")
        )
        parts.append(page.beside({"largest_correlation_error": errors}))
    return Section("fields", "Values and scales", result, [*parts])
