"""The report's section on values and scales: histograms, power spectra and correlations."""

import math
from typing import Any

import numpy as np

from undiffuse.files.geometry import channels_first
from undiffuse.parts.batches.completing import interpolated
from undiffuse.report import page
from undiffuse.report.page import Element, Section
from undiffuse.report.sets import COMPARED, Sets

CHANNELS = 6  # The most channels that a report shows.
QUANTILES = (0.001, 0.01, 0.5, 0.99, 0.999)


def spectrum(grids: np.ndarray, tapered: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Return frequencies in cycles a cell, and the mean power of grids, (N, *spatial), at each.

    White noise has its variance as its power. If `tapered`, a Hann window keeps the jump between a
    smooth field's edges from adding power.
    """
    spatial, side = grids.shape[1:], max(grids.shape[1:])
    if tapered:
        window = math.prod(np.ix_(*(np.hanning(length + 2)[1:-1] for length in spatial)))
        centred = grids - grids.mean(tuple(range(1, grids.ndim)), keepdims=True)
        grids = centred * window / np.sqrt(np.mean(np.square(window)))
    power = (np.abs(np.fft.fftn(grids, axes=range(1, grids.ndim), norm="ortho")) ** 2).mean(0)
    radius = np.linalg.norm(np.meshgrid(*map(np.fft.fftfreq, spatial), indexing="ij"), axis=0)
    rings = (radius * side).round().astype(int).ravel()
    kept = np.arange(1, side // 2 + 1)
    return kept / side, np.bincount(rings, power.ravel())[kept] / np.bincount(rings)[kept]


def _correlations(grids: np.ndarray) -> np.ndarray:
    """Return the matrix of correlations between the first 256 channels."""
    values = grids[:, :256].swapaxes(0, 1).reshape(min(256, grids.shape[1]), -1)
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.nan_to_num(np.corrcoef(values))


def _compare_channel(
    name: str, values: dict[str, np.ndarray]
) -> tuple[dict[str, Any], list[Element]]:
    """Return the figures and the charts for one channel of each set, (N, *spatial)."""
    figures: dict[str, Any] = {
        "quantiles": {k: np.nanquantile(x, QUANTILES).tolist() for k, x in values.items()}
    }
    edges = np.linspace(np.nanmin([*values.values()]), np.nanmax([*values.values()]), 41)
    shares = {k: np.histogram(x, edges)[0] / np.isfinite(x).sum() for k, x in values.items()}
    centres = (edges[1:] + edges[:-1]) / 2
    charts: list[Element] = [
        page.lines(f"{name}: histogram", centres, shares, yscale="log", xlabel="value")
    ]
    values = {k: interpolated(x, None) for k, x in values.items()}
    if max(values["real"].shape[1:], default=0) > 3 and np.ptp(values["real"]):
        frequencies = spectrum(values["real"])[0]
        power = {k: spectrum(x)[1].tolist() for k, x in values.items()}
        figures["spectrum"] = {"frequency": frequencies.tolist()} | power
        axes = {"xscale": "log", "yscale": "log", "xlabel": "cycles a cell"}
        charts.append(page.lines(f"{name}: power spectrum", frequencies, power, **axes))
    return figures, charts


def _spectrum_advice(channels: list[dict[str, Any]]) -> str | None:
    """Return advice if the samples' power is off by a factor of 3 at some scale, or None."""
    for channel, figures in enumerate(channels):
        if power := figures.get("spectrum"):
            ratios = (np.array(power["samples"]) + 1e-30) / (np.array(power["real"]) + 1e-30)
            worst = int(np.abs(np.log(ratios)).argmax())
            if not 1 / 3 < ratios[worst] < 3:
                return (
                    f"At {power['frequency'][worst]:.2g} cycles a cell, channel {channel} has "
                    f"{ratios[worst]:.2g} times the real power. If that scale matters, train "
                    "longer and use more --steps."
                )
    return None


def fields(sets: Sets) -> Section:
    """Compare the histograms, quantiles, spectra and correlations of samples and real items."""
    axis = sets.model.codec.channel_axis
    grids = {k: channels_first(x, axis).astype(float) for k, x in sets.all.items()}
    channels, elements = [], []
    for channel in range(min(grids["real"].shape[1], CHANNELS)):
        figures, charts = _compare_channel(
            f"Channel {channel}", {k: x[:, channel] for k, x in grids.items()}
        )
        channels.append(figures)
        elements += charts
    rows = [
        [f"{channel}, {name}", *quantiles]
        for channel, figures in enumerate(channels)
        for name, quantiles in figures["quantiles"].items()
    ]
    elements.append(page.Table(["Channel", *QUANTILES], rows, "Quantiles, with the tails"))
    result: dict[str, Any] = {"channels": channels}
    if len(channels) > 1:
        matrices = {k: _correlations(interpolated(x, 1)) for k, x in grids.items()}
        errors = {k: float(np.abs(matrices[k] - matrices["reference"]).max()) for k in COMPARED}
        result["largest_correlation_error"] = errors
        for name in ("samples", "reference"):
            corner = matrices[name][:CHANNELS, :CHANNELS].round(2).tolist()
            elements.append(page.Table([], corner, f"Correlations, {name}"))
        elements.append(page.beside({"largest_correlation_error": errors}))
    fault = _spectrum_advice(channels) if len(sets.samples) >= 30 else None
    return Section("fields", "Values and scales", result, elements, fault)
