"""Writing samples of a posterior, also as a corner plot."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from undiffuse.files.disk.output import staged
from undiffuse.kinds.grids.writer import ArrayWriter
from undiffuse.report.page import COLOURS, new_figure, rasterise

MOST_PARAMETERS, MOST_OBSERVATIONS, MOST_POINTS = 10, 4, 10_000


def corner_plot(groups: list[np.ndarray], truth: np.ndarray | None = None) -> Image.Image:
    """Plot each parameter's histogram and each pair's scatter, a colour for each group: (N, P)."""
    count = min(groups[0].shape[1], MOST_PARAMETERS)
    figure = new_figure(*[min(12, 2.2 + 1.4 * count)] * 2)
    grid = figure.subplots(count, count, sharex="col", squeeze=False)
    for row, column in np.ndindex(count, count):
        axes = grid[row, column]
        axes.set_visible(column <= row)
        for number, group in enumerate(groups if column <= row else ()):
            x, style = group[:, column].astype(float), {"color": f"C{number}"}
            if row == column:
                label = f"condition {number}" if groups[1:] and not row else None
                axes.hist(
                    x[np.isfinite(x)], 50, density=True, histtype="step", label=label, **style
                )
            else:
                alpha = float(np.clip(1500 / len(x), 0.15, 0.8))
                points = x[:MOST_POINTS], group[:MOST_POINTS, row]
                axes.plot(*points, ".", ms=2, mew=0, alpha=alpha, **style)
        if truth is not None and column <= row:
            _mark(axes, truth, row, column)
        axes.tick_params(labelsize=8, labelleft=column == 0 < row, left=column < row)
        axes.set(xlabel=f"parameter {column}" * (row == count - 1))
        axes.set(ylabel=f"parameter {row}" * (column == 0 < row))
    if groups[1:]:
        figure.legend(loc="upper right", frameon=False)
    return rasterise(figure)


def _mark(axes: Any, truth: np.ndarray, row: int, column: int) -> None:
    if row == column:
        axes.axvline(truth[column], color=COLOURS["samples"])
    else:
        axes.plot(truth[column], truth[row], "+", color=COLOURS["samples"], ms=10, mew=2)


class PosteriorWriter(ArrayWriter):
    """Writes a .png as a corner plot, in which up to four observations have a colour each."""

    def write(self, path: Path) -> None:
        if path.suffix.lower() != ".png":
            return super().write(path)
        self.require_room()
        samples = np.concatenate(list(self.batches)).reshape(self.count, -1)
        given = len(self._conditions) if self._conditions else 1
        numbers = np.arange(self.count) // (self.draws or 1) % given
        apart = 1 < given <= MOST_OBSERVATIONS <= self.count
        groups = [samples[numbers == number] for number in range(given)] if apart else [samples]
        if given > MOST_OBSERVATIONS:
            warnings.warn(f"The plot pools the samples of all {given:,} conditions.", stacklevel=2)
        if samples.shape[1] > MOST_PARAMETERS:
            warnings.warn(f"The plot shows the first {MOST_PARAMETERS} parameters.", stacklevel=2)
        with staged(path) as scratch:
            corner_plot(groups).save(scratch, "png")
