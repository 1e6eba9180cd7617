"""Learn the later of two ordered columns as its distance from the earlier one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from undiffuse.files.columns.clock import DAY
from undiffuse.files.columns.column import Column
from undiffuse.files.columns.week import Week
from undiffuse.kinds.table.rules.arithmetic import Equation, Order
from undiffuse.kinds.table.rules.expressions import Term


def _raw(place: int) -> Term:
    return Term("column", number=1, place=place)


class LearnedDistance(Equation, frozen=True, kw_only=True):
    """The equation high = low + distance, whose `places` are those three in a wide row.

    Attributes:
        order: The inequality that this equation enforces.
        week: The open times of `high`, if the distance counts only those, or counts whole days.
    """

    order: Order
    week: Week | None

    @staticmethod
    def of(order: Order, columns: Sequence[Column], place: int) -> "LearnedDistance":
        """Build the equation for an inequality, with its distance in column `place`."""
        high, low = order.high.place, order.low.place
        week: Week = getattr(columns[high].form, "week", Week())
        return LearnedDistance(
            text="",
            places=[high, low, place],
            derives=True,
            left=_raw(high),
            right=_raw(low).join("+", _raw(place)),
            order=order,
            week=replace(week, ahead=order.high.offset or week.ahead).even()
            if week.closes or order.by_day
            else None,
        )

    def column(self, columns: Sequence[Column]) -> Column:
        """Return the schema of the distance."""
        high, low = (columns[place] for place in self.places[:2])
        step = self.week.step if self.week else min(high.step, low.step)
        phase = (high.phase - low.phase) % step if step and not self.week else 0.0
        return Column(f"{high.name} - {low.name}", "number", step=step, phase=phase)

    def _low(self, values: np.ndarray) -> np.ndarray:
        """Return the earlier column, or the midnight before it if only days count."""
        if not self.order.by_day:
            return values[:, self.places[1]]
        return np.floor(self.order.low.evaluate(values)[0]) * DAY - self.order.high.offset

    def _position(self, cells: np.ndarray) -> np.ndarray:
        """Convert cells to the scale on which the distance is measured."""
        if not self.week:
            return cells
        return (np.floor(self.week.elapsed(cells) / self.week.step + 1e-6) + 0.5) * self.week.step

    def _cells(self, positions: np.ndarray) -> np.ndarray:
        return self.week.dates(positions) if self.week else positions

    def distance(self, values: np.ndarray) -> np.ndarray:
        """Measure each row's distance between its two cells."""
        return self._position(values[:, self.places[0]]) - self._position(self._low(values))

    def earlier(self, values: np.ndarray) -> np.ndarray:
        """Solve wide rows for their earlier cell. If only days count, it keeps its time of day."""
        high, low, distance = values[:, self.places].T
        return self._cells(self._position(high) - distance) + (low - self._low(values))

    def _right(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        later = self._cells(self._position(self._low(values)) + values[:, self.places[2]])
        return later, super()._right(values)[1]
