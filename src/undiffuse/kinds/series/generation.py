"""Synthetic windows: blocks that are given only their place in the calendar."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

import numpy as np
import pandas as pd

from undiffuse.core import Condition, Draws
from undiffuse.files.columns import clock
from undiffuse.kinds.series.codec import SeriesCodec
from undiffuse.kinds.series.forecast import side_by_side
from undiffuse.kinds.series.framing import Frame
from undiffuse.kinds.series.frequency import all_ticks
from undiffuse.kinds.series.panel import Panel
from undiffuse.kinds.series.paths import PathSampler, batch_size
from undiffuse.kinds.series.stamps import format_times, region_of
from undiffuse.kinds.series.timeline import Timeline
from undiffuse.parts import ModelParts
from undiffuse.parts.generation import Generation, Writer
from undiffuse.parts.generation.loop import require_finite
from undiffuse.parts.generation.table_writer import TableWriter
from undiffuse.settings import Sampling

MOST_TICKS = 2**18  # Windows start within this many ticks of the training period's end.


class WindowWriter(TableWriter):
    """Writes windows, (B, columns, horizon), as a long table with their times and their numbers.

    Args:
        times: A function from the numbers of some windows to the times of all their steps.
    """

    def __init__(
        self,
        batches: Iterable[np.ndarray],
        count: int,
        codec: SeriesCodec,
        times: Callable[[range], np.ndarray],
        style: str,
    ) -> None:
        super().__init__(batches, count, codec.layout.shape[::-1], None)
        self._codec, self._times, self.style, self.rows = codec, times, style, count * codec.horizon

    def tables(self, style: str) -> Iterator[pd.DataFrame]:
        codec, rows = self._codec, range(0)
        for values in self.batches:
            rows = range(rows.stop, rows.stop + len(values))
            times = format_times(codec.time, self._times(rows), codec.calendar.universal, style)
            table = side_by_side(
                times.to_frame(codec.time.name),
                {"window": np.repeat(rows, codec.horizon)},
                codec.table(values.swapaxes(1, 2).reshape(len(times), -1)),
            )
            yield table.set_axis(range(rows.start * codec.horizon, rows.stop * codec.horizon))


class WindowGeneration(Generation[SeriesCodec]):
    """Synthetic windows of `horizon` steps, each at a random time of the training period.

    The known columns are at their means, and are not written.
    """

    def __init__(
        self, model: ModelParts[SeriesCodec], settings: Sampling, always_labelled: bool = False
    ) -> None:
        super().__init__(model, settings, always_labelled)
        self.default_batch_size = batch_size(model)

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

    def decode_batch(self, rows: range) -> np.ndarray:
        values = self._frame(rows).to_values(Frame.errors(require_finite(self.encoded(rows)).cpu()))
        return self.model.codec.rounded_values(values, whole=True)

    def _times(self, rows: range) -> np.ndarray:
        places = self._origins(rows)[:, None] + np.arange(self.model.codec.horizon)
        return self._empty.times_of(places.ravel())

    def writer(self) -> Writer:
        style = self.settings.style or "typed"
        return WindowWriter(self.batches(), self.count, self.model.codec, self._times, style)
