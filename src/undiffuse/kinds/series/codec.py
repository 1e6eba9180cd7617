"""The codec of series: the columns, the calendar and the window sizes that a model stores."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import msgspec
import numpy as np
import pandas as pd
import torch
from torch import Tensor

from undiffuse.files.columns.column import Column
from undiffuse.kinds.series.box_cox import BoxCox
from undiffuse.kinds.series.calendar import Calendar
from undiffuse.parts import Codec
from undiffuse.parts.layout import Layout


@dataclass(frozen=True)
class Variable:
    """A column, with statistics of its training rows.

    Attributes:
        change: The median, over windows, of the mean absolute change in one step.
        calm: The 10% quantile of that mean absolute change.
        signed: Whether the column was ever negative.
        power: The column's Box-Cox transform, if any. `change` and `calm` are measured after it.
    """

    column: Column
    mean: float
    deviation: float
    change: float = 1.0
    calm: float = 1.0
    signed: bool = True
    power: BoxCox | None = None

    @property
    def width(self) -> int:
        """The number of inputs that encode one value: 1, or one for each category."""
        return len(self.column.categories) or 1

    def as_inputs(self, values: np.ndarray) -> np.ndarray:
        """Encode values as (N, width): standardised, or one-hot with zeros for an empty cell."""
        if not self.column.categories:
            return ((values[:, None] - self.mean) / self.deviation).astype(np.float32)
        return (values[:, None] == np.arange(self.width)).astype(np.float32)


@dataclass(frozen=True)
class SeriesCodec(Codec):
    """The codec of series, whose item is a block of `horizon` steps of all targets: (C, horizon).

    The network sees a block relative to its window, as `framing` describes.

    Attributes:
        ids: The names of the columns that tell series apart.
        context: How many steps before a block the model sees.
        season: The shortest seasonal period in steps, or 1 if there is none.
        period: The first and the last time that were trained on.
        shift: The seconds by which local time was then ahead of the calendar's times.
        inflation: The factor by which paths are widened, so that intervals are calibrated.
        absent: What a time without a row means: "zero" or "gap".
    """

    time: Column
    ids: list[str]
    targets: list[Variable]
    known: list[Variable]
    calendar: Calendar
    horizon: int
    context: int
    season: int
    period: tuple[float, float]
    shift: float
    inflation: float = 1.0
    absent: str = "gap"

    @property
    def layout(self) -> Layout:
        return Layout(len(self.targets), (self.horizon,))

    @property
    def after(self) -> int:
        """How many steps after a block the model sees when it fills missing values."""
        return min(self.context, max(2 * self.horizon, 2 * self.season, 16))

    @property
    def steps(self) -> range:
        """The steps of a window, counted from its block's first."""
        return range(-self.context, self.horizon + self.after)

    @property
    def shortest(self) -> int:
        """The fewest values that a history needs for a forecast."""
        longest = max([self.season, *self.calendar.seasons])
        return max(2, min(self.context // 4, max(12, self.horizon, longest // 2)))

    @property
    def seasons(self) -> tuple[int, int]:
        """The shortest seasonal period, and a longer one within the context. 1 means none."""
        longer = [each for each in self.calendar.seasons if self.season < each <= self.context]
        return self.season, max(longer, default=1)

    @property
    def driver_groups(self) -> list[int]:
        """The number of drivers in each group of calendar features, then each known column."""
        return [*self.calendar.feature_groups.values(), *(each.width for each in self.known)]

    @property
    def drivers(self) -> int:
        """The number of drivers: calendar features, and inputs from known columns."""
        return sum(self.driver_groups)

    @property
    def names(self) -> list[Any]:
        """The names of the target columns."""
        return [variable.column.name for variable in self.targets]

    def each(self, figure: str) -> np.ndarray:
        """Collect one field of `Variable` from each target: (C, 1)."""
        return np.array([[getattr(variable, figure)] for variable in self.targets])

    def transformed(self, values: np.ndarray, inverse: bool = False) -> np.ndarray:
        """Apply each target's `power`, or its inverse, to values of the shape (..., C, T)."""
        values = values.copy()
        for column, variable in zip(np.moveaxis(values, -2, 0), self.targets, strict=True):
            if variable.power:
                column[:] = variable.power.inverse(column) if inverse else variable.power(column)
        return values

    def encode(self, batch: np.ndarray) -> Tensor:
        return torch.from_numpy((batch - self.each("mean")) / self.each("deviation")).float()

    def decode(self, x: Tensor) -> np.ndarray:
        return x.cpu().double().numpy() * self.each("deviation") + self.each("mean")

    def rounded_values(self, values: np.ndarray, whole: bool) -> np.ndarray:
        """Round blocks, (..., C, T), to meaningful digits, and with `whole` counts to integers."""
        steepest = [[v.power.slope(np.zeros(())) if v.power else 1] for v in self.targets]
        digits = 4 - np.floor(np.log10(self.each("calm") / steepest))
        if whole:
            digits[[variable.column.kind == "integer" for variable in self.targets]] = 0
        columns = zip(np.moveaxis(values, -2, 0), digits.ravel().astype(int), strict=True)
        return np.stack([column.round(places) + 0.0 for column, places in columns], -2)

    def table(self, values: np.ndarray) -> pd.DataFrame:
        """Make a DataFrame of the targets from rows without missing values, (N, C)."""
        types = ["int64" if v.column.kind == "integer" else "float64" for v in self.targets]
        return pd.DataFrame(values, columns=self.names).astype(
            dict(zip(self.names, types, strict=True))
        )

    @property
    def calendar_features(self) -> list[str]:
        return list(self.calendar.feature_groups)

    def describe(self) -> dict[str, Any]:
        return {
            "time": self.time.name,
            "id": self.ids,
            "columns": self.names,
            "known": [variable.column.name for variable in self.known],
            "frequency": str(self.calendar),
            "absent": self.absent,
            "calendar_features": self.calendar_features,
            **{name: getattr(self, name) for name in ("horizon", "context", "season", "inflation")},
        }

    def __str__(self) -> str:
        return f"series of {len(self.targets)} column(s), {self.horizon} steps ahead"

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        def variables(name: str) -> list[Variable]:
            return [
                Variable(
                    **each
                    | {"column": Column.from_json(each["column"])}
                    | {"power": msgspec.convert(each.get("power"), BoxCox | None)}
                )
                for each in fields[name]
            ]

        types = {"horizon": int, "context": int, "season": int, "shift": float, "inflation": float}
        others = {"ids": list[str], "calendar": Calendar, "period": tuple[float, float]}
        return cls(
            time=Column.from_json(fields["time"]),
            targets=variables("targets"),
            known=variables("known"),
            absent=msgspec.convert(fields.get("absent", "gap"), Literal["zero", "gap"]),
            **{name: msgspec.convert(fields[name], to) for name, to in (types | others).items()},
        )
