"""Define `Rule`, the interface of all rules on the rows of a table."""

import msgspec
import numpy as np


class Rule(msgspec.Struct, frozen=True, kw_only=True, tag_field="type"):
    """A condition on some cells of each row. Subclasses hold plain values, which a model stores.

    Attributes:
        text: The rule as the user reads it, and could state it.
        places: The indices of the columns that the rule is about.
        derives: Whether the rule computes the first of those columns from the others. If not, rows
            that break it are drawn again.
    """

    text: str
    places: list[int]
    derives: bool = False

    @property
    def pairwise(self) -> bool:
        """Whether the rule is about two columns, so that it can rule out pairs of bins."""
        return False

    @property
    def value_places(self) -> list[int]:
        """The columns whose values the rule reads, beyond testing whether they are empty."""
        return self.places

    def on_two_columns(self) -> "Rule":
        """Return a copy of a `pairwise` rule that works on an array of only its two columns."""
        return msgspec.structs.replace(self, places=[0, 1])

    def broken(self, values: np.ndarray) -> np.ndarray:
        """Mark the rows that break the rule. A row that lacks a needed cell does not."""
        raise NotImplementedError

    def rejected(self, values: np.ndarray, fixed: np.ndarray) -> np.ndarray:
        """Mark the rows that a model must not output, unless only `fixed` cells are to blame."""
        return self.broken(values) & ~fixed[:, self.places].all(1)

    def unsupported(self, values: np.ndarray, fixed: np.ndarray) -> np.ndarray:
        """Mark the rows that a model should output only if conditions leave it no others."""
        return np.zeros(len(values), bool)

    def derived(self, values: np.ndarray) -> np.ndarray:
        """Compute the first column, with NaN where the rule does not determine it."""
        raise NotImplementedError

    def trend(self, values: np.ndarray) -> np.ndarray:
        """Evaluate a smooth function that stays close to `derived`, up to a constant."""
        return self.derived(values)

    def prepare(self, values: np.ndarray, fixed: np.ndarray) -> None:
        """Adjust cells that are not `fixed` in place, before any column is derived."""

    def log_share(self, values: np.ndarray) -> np.ndarray | float:
        """Return what the rule adds to the log-probability of rows that obey it."""
        return 0.0
