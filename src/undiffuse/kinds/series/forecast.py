"""Forecasts from the end of each series of a table."""

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from undiffuse.errors import InputError
from undiffuse.files.columns.cells import cell_text
from undiffuse.files.disk.output import staged
from undiffuse.files.limits import MOST_HELD
from undiffuse.files.tables import formats
from undiffuse.files.tables.endings import ending_of
from undiffuse.files.tables.sheet import tidy
from undiffuse.kinds.series.chart import BANDS, MOST_FANS, Fan, fan_chart
from undiffuse.kinds.series.history import read_history
from undiffuse.kinds.series.paths import PathSampler, SeriesModel
from undiffuse.kinds.series.stamps import format_times
from undiffuse.runtime.progress import Track, track
from undiffuse.settings import Forecasting

FEWEST_STEPS = 6
QUANTILES = {"0.1": 0.1, "0.5": 0.5, "0.9": 0.9}
# How many paths the quantiles are estimated from.
PATHS, PATHS_IN_A_TAIL, MOST_PATHS = 200, 10, 4000


def side_by_side(*parts: pd.DataFrame | dict[Any, Any]) -> pd.DataFrame:
    """Join columns. A dict's column gains a "_" if a DataFrame has one of the same name."""
    taken = {name for part in parts if isinstance(part, pd.DataFrame) for name in part.columns}
    frames = [
        part
        if isinstance(part, pd.DataFrame)
        else pd.DataFrame({name + "_" * (name in taken): cells for name, cells in part.items()})
        for part in parts
    ]
    return pd.concat([frame.reset_index(drop=True) for frame in frames], axis=1)


class Forecast:
    """The job that forecasts each series from its last row that has a target value."""

    def __init__(self, model: SeriesModel, data: Any, settings: Forecasting) -> None:
        self._settings = settings
        self._paths = PathSampler(model, settings.seed, settings.steps, settings.batch_size)
        self._history, self._panel = read_history(data, model.codec, settings)
        self._codec = self._history.codec
        self._quantiles = settings.levels or ({} if settings.draws else QUANTILES)
        tail = min([0.5, *(min(q, 1 - q) for q in self._quantiles.values())])
        self.paths = settings.draws or int(np.clip(PATHS_IN_A_TAIL / tail, PATHS, MOST_PATHS))
        self.notices, self.horizon = self._history.notices, model.codec.horizon
        if (settings.steps or FEWEST_STEPS) < FEWEST_STEPS:
            self.notices.append(f"With under {FEWEST_STEPS} `steps`, intervals are too narrow.")
        self._series = self._long_enough()
        self._origins, self.count = self._panel.ends[self._series], len(self._series)
        held = self.paths * model.codec.layout.size * (1 if self._quantiles else self.count)
        if held > MOST_HELD // 16:
            raise InputError(f"`draws` asks for {held:,} values: the limit is {MOST_HELD // 16:,}.")
        self._places = self._origins[:, None] + np.arange(self.horizon)
        self._shown = np.ones(self._places.shape, bool)
        if model.codec.known:
            self._require_future()
        elif late := int((self._history.stops[self._series] - self._origins).max()):
            self.notices.append(
                f"The last {late} step(s) have no values, so the forecast starts with them."
            )

    def _long_enough(self) -> np.ndarray:
        """Return the series whose context has enough values, and add notices of the rest."""
        codec, panel, history = self._codec, self._panel, self._history
        first = np.maximum(panel.starts, panel.ends - codec.context)
        counts = panel.filled(first, panel.ends)
        if len(short := np.flatnonzero(counts < codec.shortest)):
            message = (
                f"The history is too short: {history.name(short[0])} has {counts[short[0]]} recent "
                f"row(s) with values, and the model needs {codec.shortest}, at best "
                f"{codec.context}."
            )
            if len(short) == len(counts):
                raise InputError(message)
            self.notices.append(f"{message} {len(short):,} such series are left out.")
        series = np.flatnonzero(counts >= codec.shortest)
        if len(brief := series[(panel.ends - first)[series] < codec.context]):
            self.notices.append(
                f"The history of {history.name(brief[0])} is shorter than the model's context of "
                f"{codec.context} steps, which makes its forecast worse."
            )
        for number in series:
            if (empty := np.isnan(panel.values[first[number] : panel.ends[number]]).all(0)).any():
                self.notices.append(
                    f"Column {codec.names[empty.argmax()]!r} of {history.name(number)} has no "
                    "recent value, so it is forecast only from what it was in training."
                )
                break
        return series

    def _require_future(self) -> None:
        """Raise an InputError unless the known columns cover the horizon.

        A future time that has no row gets no forecast.
        """
        codec, history = self._codec, self._history
        self._shown = history.has_row[self._places]
        given = ~np.isnan(self._panel.known[self._places]).any(2)
        beyond = self._places >= history.stops[self._series, None]
        if (lacking := beyond | (self._shown & ~given)).any():
            row, step = np.argwhere(lacking)[0]
            time = self._times(self._places[row, step : step + 1], "text").iloc[0, 0]
            names = ", ".join(repr(variable.column.name) for variable in codec.known)
            raise InputError(
                f"The model needs the future of its `known` columns, {names}, and "
                f"{history.name(self._series[row])} lacks it at {time}: end it with "
                f"{codec.horizon} rows that have those, and empty cells for what is to be forecast."
            )
        if skipped := int((~self._shown).sum()):
            self.notices.append(f"{skipped} future time(s) have no row, and get no forecast.")

    def _times(self, places: np.ndarray, style: str) -> pd.DataFrame:
        column, universal = self._history.stamps.column, self._codec.calendar.universal
        return format_times(column, self._panel.times_of(places), universal, style).to_frame(
            column.name
        )

    def _batches(self, count: int) -> Iterator[np.ndarray]:
        """Yield paths of the first `count` series. Each has the noise that it would have alone."""
        names = self._history.ids(self._series[:count]).map(cell_text).to_numpy()
        keys = np.array([zlib.crc32("\n".join(name).encode()) for name in names])
        paired = bool(self._quantiles)
        for paths in self._paths.forecasts(
            self._panel, self._origins[:count], keys, self.paths, paired
        ):
            yield self._codec.rounded_values(paths, whole=True)

    def _table(self, style: str, track: Track) -> pd.DataFrame:
        """Make a row of quantiles for each column and time, or one for each draw and time."""
        codec, levels = self._codec, list(self._quantiles.values())
        batches = track(self._batches(self.count), self.count)
        if levels:
            parts = [np.quantile(paths, levels, 1, method="median_unbiased") for paths in batches]
            values = codec.rounded_values(np.concatenate(parts, 1), False).transpose(1, 2, 3, 0)
        else:
            values = np.concatenate(list(batches)).swapaxes(2, 3)
        series, middle, step = np.nonzero(np.broadcast_to(self._shown[:, None], values.shape[:3]))
        times = self._times(self._places.ravel(), style).take(series * self.horizon + step)
        ids, cells = self._history.ids(self._series[series]), values[series, middle, step]
        ids = ids.map(tidy) if self._history.sheet.dialect else ids  # A file's spaces are padding.
        if levels:
            names = pd.Series(codec.names).take(middle).to_numpy()
            quantiles = dict(zip(self._quantiles, cells.T, strict=True))
            return side_by_side(times, ids, {"column": names} | quantiles)
        return side_by_side(times, ids, {"draw": middle}, codec.table(cells))

    def result(self) -> pd.DataFrame:
        """Return the quantiles, or the paths, as a DataFrame."""
        return self._table("typed", track)

    def _chart(self, path: Path) -> None:
        codec, history = self._codec, self._history
        count = min(self.count, max(1, MOST_FANS // len(codec.targets)))
        ids = history.ids(self._series[:count]).astype(str).to_numpy().tolist()
        fans = [
            Fan(": ".join([*ids[row], str(name)]), self._origins[row], column, paths[:, column])
            for row, paths in enumerate(np.concatenate(list(self._batches(count))))
            for column, name in enumerate(codec.names[:MOST_FANS])
        ]
        if len(fans) < (total := self.count * len(codec.targets)):
            self.notices.append(f"The chart shows the first {len(fans)} of {total:,} forecasts.")
        usual = () if self._settings.draws else BANDS
        chart = fan_chart(codec, self._panel, fans, [*self._settings.levels.values()] or usual)
        with staged(path) as scratch:
            chart.save(scratch, "png")

    def write(self, path: Path, track: Track) -> None:
        """Write the forecast as a table, or as a fan chart if `path` is a PNG."""
        if path.suffix.lower() == ".png":
            return self._chart(path)
        if ending_of(path) not in formats.FORMATS:
            raise InputError(f"End {path} in {', '.join(formats.FORMATS)}, or for a chart in .png.")
        each = len(self._codec.targets) if self._quantiles else self.paths
        style = formats.output_format(path, each * self._places.size).style
        formats.write(path, [self._table(style, track)])
