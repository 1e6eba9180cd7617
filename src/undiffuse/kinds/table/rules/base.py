"""What a rule is."""

import msgspec
import numpy as np


class Rule(msgspec.Struct, frozen=True, kw_only=True, tag_field="type"):
    """A condition on some cells of each row. A subclass is plain values, which a folder keeps.

    Attributes:
        text: The rule as the user reads it, and could state it.
        places: The columns that it is about.
        derives: Whether it computes the first of those from the others. If not, rows that break it
            are drawn again.
    """

    text: str
    places: list[int]
    derives: bool = False

    @property
    def pairwise(self) -> bool:
        """Whether it is about two columns, so that the ends of two bins say if those can meet."""
        return False

    @property
    def value_places(self) -> list[int]:
        """The columns whose values it reads, and not only whether they are empty."""
        return self.places

    def on_two_columns(self) -> "Rule":
        """A `pairwise` rule, for an array of just its two columns."""
        return msgspec.structs.replace(self, places=[0, 1])

    def broken(self, values: np.ndarray) -> np.ndarray:
        """Which rows break it. One that lacks a cell which it needs does not."""
        raise NotImplementedError

    def rejected(self, values: np.ndarray, fixed: np.ndarray) -> np.ndarray:
        """Which rows a model must not give, unless their `fixed` cells alone are to blame."""
        return self.broken(values) & ~fixed[:, self.places].all(1)

    def unsupported(self, values: np.ndarray, fixed: np.ndarray) -> np.ndarray:
        """Which rows a model should give only if conditions leave it no others."""
        return np.zeros(len(values), bool)

    def derived(self, values: np.ndarray) -> np.ndarray:
        """What the first column is to hold, or NaN where the rule does not say."""
        raise NotImplementedError

    def trend(self, values: np.ndarray) -> np.ndarray:
        """A smooth function that `derived` keeps near, but for a constant."""
        return self.derived(values)

    def prepare(self, values: np.ndarray, fixed: np.ndarray) -> None:
        """Change cells that are not `fixed`, before any column is derived."""

    def log_share(self, values: np.ndarray) -> np.ndarray | float:
        """What it adds to the log-probability of rows that keep it."""
        return 0.0
