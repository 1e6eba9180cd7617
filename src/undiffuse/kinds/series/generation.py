"""Synthetic windows: blocks that are given only their place in the calendar."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from undiffuse.core import Condition, Draws
from undiffuse.files.columns import clock
from undiffuse.files.tables import formats
from undiffuse.kinds.series.codec import SeriesCodec
from undiffuse.kinds.series.forecast import side_by_side
from undiffuse.kinds.series.framing import Frame
from undiffuse.kinds.series.frequency import all_ticks
from undiffuse.kinds.series.panel import Panel
from undiffuse.kinds.series.paths import PathSampler, batch_size
from undiffuse.kinds.series.stamps import format_times, region_of
from undiffuse.kinds.series.timeline import Timeline
from undiffuse.parts.batches.rows import spans
from undiffuse.parts.generation.generation import Generation, require_finite
from undiffuse.runtime.progress import Track

MOST_TICKS = 2**18  # Windows start within this many ticks of the training period's end.


class WindowGeneration(Generation[SeriesCodec]):
    """The generation of synthetic windows of `horizon` steps, at random training times.

    The known columns are held at their means, and are not written.
    """

    @property
    def usual_batch_size(self) -> int:
        return batch_size(self.model)

    @cached_property
    def _empty(self) -> Panel:
        """A panel that spans the training period and has no target values."""
        codec, calendar, anchor = (
            self.model.codec,
            self.model.codec.calendar,
            self.model.codec.period[1],
        )
        first = max(float(calendar.ticks(np.array(codec.period[0]), anchor)), -MOST_TICKS)
        times = calendar.times(all_ticks(first, 0, calendar, "the model"), anchor)
        region = calendar.universal and region_of(codec.time)
        wall = clock.local(times, region) if region else times + codec.shift
        kept = calendar.expects(wall)
        timeline, count = Timeline.of(calendar, times[kept], wall[kept]), int(kept.sum())
        values = np.broadcast_to(np.nan, (count, len(codec.targets)))
        means = [
            1 / v.width if v.column.categories else 0 for v in codec.known for _ in range(v.width)
        ]
        known = np.tile(np.array(means, np.float32), (count, 1))
        return Panel(
            np.array(values), known, np.array([0, count]), np.zeros(1, int), timeline, np.zeros(1)
        )

    def _origins(self, rows: range) -> np.ndarray:
        chance = Draws([self.settings.seed, 12], rows, 256).uniform().numpy()
        return (chance * (len(self._empty.values) - self.model.codec.horizon + 1)).astype(int)

    @cached_property
    def _paths(self) -> PathSampler:
        return PathSampler(self.model, self.settings.seed)

    def _frame(self, rows: range) -> Frame:
        return self._paths.frame(self._empty.windows(self._origins(rows), self.model.codec.steps))

    def condition(self, rows: range, draws: Draws) -> Condition:
        return self._frame(rows).condition.to(self.model.device)

    def decoded(self, rows: range) -> np.ndarray:
        values = self._frame(rows).to_values(Frame.errors(require_finite(self.encoded(rows)).cpu()))
        return self.model.codec.rounded_values(values, whole=True)

    def stream(self) -> Iterator[pd.DataFrame]:
        codec, style = self.model.codec, self.settings.style or "typed"
        for rows, values in zip(spans(self.count, self.batch_size), self.batches(), strict=True):
            places = (self._origins(rows)[:, None] + np.arange(codec.horizon)).ravel()
            times = format_times(
                codec.time, self._empty.times_of(places), codec.calendar.universal, style
            )
            table = side_by_side(
                times.to_frame(codec.time.name),
                {"window": np.repeat(rows, codec.horizon)},
                codec.table(values.swapaxes(1, 2).reshape(len(places), -1)),
            )
            yield table.set_axis(range(rows.start * codec.horizon, rows.stop * codec.horizon))

    def samples(self) -> pd.DataFrame:
        self._refuse_too_many()
        return pd.concat(self.stream())

    def describe(self) -> dict[str, Any]:
        return {"shape": [self.count, *self.layout.shape[::-1]], "dtype": None}

    def write(self, path: Path, track: Track) -> None:
        rows = self.count * self.model.codec.horizon
        style = formats.output_format(path, rows).style
        formats.write(path, track(self.varied(style=style).stream(), rows))
