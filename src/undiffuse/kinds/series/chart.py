"""Fan charts of forecasts."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from undiffuse.files.columns import clock
from undiffuse.kinds.series.codec import SeriesCodec
from undiffuse.kinds.series.panel import Panel
from undiffuse.kinds.series.stamps import region_of
from undiffuse.report.page import COLOURS, new_figure, rasterise

MOST_FANS, MOST_PATHS = 12, 30
BANDS = (0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95)


class Fan(NamedTuple):
    """One column's forecast from one origin. `paths` is (count, horizon)."""

    title: str
    origin: int
    column: int
    paths: np.ndarray


def _times(codec: SeriesCodec, panel: Panel, places: np.ndarray) -> np.ndarray:
    times = panel.times_of(places)
    if codec.calendar.unit == "number":
        return times
    region = codec.calendar.universal and region_of(codec.time)
    return clock.stamps(clock.local(times, region) if region else times + codec.shift).to_numpy()


def _draw(axes: Any, codec: SeriesCodec, panel: Panel, fan: Fan, quantiles: list[float]) -> None:
    from matplotlib import dates

    first = panel.starts[panel.series_of(np.array(fan.origin))]
    shown = max(3 * codec.horizon, 2 * codec.season, 16)
    places = np.arange(max(first, fan.origin - shown), fan.origin + codec.horizon)
    times, colour = _times(codec, panel, places), COLOURS["samples"]
    future, marker = times[-codec.horizon :], "." if codec.horizon < 8 else ""
    curves = np.quantile(fan.paths, quantiles, 0) if quantiles else fan.paths[:0]
    for k in range(len(curves) // 2):
        label = f"{quantiles[k]:g} to {quantiles[-k - 1]:g}"
        style = {"color": colour, "alpha": 0.15 + 0.1 * k, "lw": 6 * (codec.horizon == 1)}
        axes.fill_between(future, curves[k], curves[-k - 1], label=label, **style)
    if len(curves) % 2:
        middle = len(curves) // 2
        axes.plot(
            future, curves[middle], color=colour, marker=marker, label=f"{quantiles[middle]:g}"
        )
    if not quantiles:
        axes.plot(future, fan.paths[:MOST_PATHS].T, color=colour, marker=marker, alpha=0.3, lw=0.8)
    values = panel.values[places, fan.column]
    axes.plot(times, values, ".-", color=COLOURS["real"], lw=1.2, ms=2, label="data")
    axes.set_title(fan.title, fontsize=10, loc="left", parse_math=False)
    if codec.calendar.unit != "number":
        locator = dates.AutoDateLocator(minticks=3, maxticks=7)
        axes.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))


def fan_chart(
    codec: SeriesCodec, panel: Panel, fans: Sequence[Fan], quantiles: Sequence[float] = BANDS
) -> Image.Image:
    """Plot the data with bands between pairs of `quantiles`, or with paths if there are none."""
    columns = 1 if len(fans) < 3 else 2
    rows = math.ceil(len(fans) / columns)
    figure = new_figure(7 if columns == 1 else 11, 0.6 + (2.6 if rows == 1 else 2) * rows)
    for number, fan in enumerate(fans, 1):
        _draw(figure.add_subplot(rows, columns, number), codec, panel, fan, sorted(quantiles))
    handles = figure.axes[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside lower center", ncols=5, frameon=False)
    return rasterise(figure)
