"""Keep a table's gross errors out of training, and tell the user where they are."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from undiffuse.files.columns.cells import Cells
from undiffuse.files.columns.column import NAMED, ORDERED, Column
from undiffuse.kinds.table.messages import Places, join_names, name_rows
from undiffuse.kinds.table.outliers.far_values import far_cells
from undiffuse.kinds.table.outliers.spelling import mistyped
from undiffuse.kinds.table.outliers.trends import Trend, fit_trends
from undiffuse.kinds.table.privacy.people import People
from undiffuse.kinds.table.rules.evidence import Evidence
from undiffuse.kinds.table.rules.rare_classes import class_members, rare_classes_among
from undiffuse.kinds.table.rules.ruleset import RuleSet
from undiffuse.kinds.table.rules.tolerance import most_errors

MOST_LEFT_OUT = 0.2  # The greatest share of all rows that is left out.
MOST_FITTED = 2**16  # The most rows that trends are fitted to.
NAMED_ROWS, MOST_FINDINGS = 20, 20  # The most rows and findings that a message names.


@dataclass(frozen=True)
class Finding:
    """A mask of rows that look wrong, and the `words` that precede their line numbers."""

    words: str
    rows: np.ndarray


class Screening:
    """The search for errors in a table of `rows` rows. It finds none unless it is `active`.

    Attributes:
        findings: Each sort of error that was found, with its rows.
        kept: A mask of the rows without errors.
        allowed_errors: The most rows that may break a rule.
    """

    def __init__(self, rows: int, active: bool) -> None:
        self.active, self.allowed_errors = active, most_errors(rows) * active
        self.findings, self.kept = list[Finding](), np.ones(rows, bool)

    def check_cells(self, columns: list[Column], table: list[Cells], values: np.ndarray) -> None:
        """Leave out the rows with a cell that is wrong by itself: far off, or mistyped."""
        wrong, words = dict[int, np.ndarray](), dict[int, str]()
        for place, column in enumerate(columns) if self.active else ():
            if column.kind in ORDERED:
                wrong[place] = far_cells(values[:, place], column.kind == "date")
                words[place] = "lies far outside its other values"
            elif column.zone_of is None:
                wrong[place], words[place] = mistyped(table[place]), "has a mistyped category"
        if not (wrong := {place: rows for place, rows in wrong.items() if rows.any()}):
            return
        labels = values.copy()
        for place, column in enumerate(columns):
            # Pooled categories are classes too.
            if column.kind in NAMED and column.zone_of is None:
                labels[:, place] = table[place].value_codes()
            labels[wrong.get(place, []), place] = np.nan  # One error does not vouch for another.
        for place, rows in wrong.items():
            spared = class_members(rare_classes_among(rows, columns, labels), labels)
            self._add(f"Column {columns[place].name!r} {words[place]} on", rows & ~spared)

    def _add(self, words: str, rows: np.ndarray) -> None:
        if rows.any() and (~self.kept | rows).mean() <= MOST_LEFT_OUT:
            self.findings.append(Finding(words, rows))
            self.kept = self.kept & ~rows

    def among(self, rows: np.ndarray) -> np.ndarray:
        """Select the kept rows from some row indices."""
        return rows[self.kept[rows]]

    def evidence(
        self, columns: list[Column], values: np.ndarray, trained: np.ndarray, people: People
    ) -> Evidence:
        """Gather the rows that are kept so far, as the evidence in which to find rules."""
        kept = slice(None) if self.kept.all() else self.kept
        numbers = (self.kept.cumsum() - 1)[self.among(trained)]
        return Evidence(columns, values[kept], numbers, people[kept], self.allowed_errors)

    def check_rows(
        self, rules: RuleSet, values: np.ndarray, trained: np.ndarray, people: People
    ) -> list[Trend] | None:
        """Leave out the rows that break a rule or lie far from a trend, and return the trends."""
        if not self.active:
            return None
        for rule in rules.rules:
            self._add(f"The rule {rule.text!r} is broken by", rule.broken(values))
        wide, rows = rules.widened(values), self.among(trained)
        rows = np.random.default_rng(0).permutation(rows)[:MOST_FITTED]
        trends = fit_trends(rules, wide[rows], people[rows])
        self._check_trends(rules, trends, wide)
        return trends

    def _check_trends(self, rules: RuleSet, trends: list[Trend], wide: np.ndarray) -> None:
        """Leave out the rows beyond a trend's limits, each reported under its worst trend."""
        furthest, worst = np.zeros(len(wide), int), np.zeros(len(wide))
        for number, trend in enumerate(trends):
            excess = (trend.reach(wide) - 1).clip(0) * self.kept
            if np.count_nonzero(excess) <= 2 * self.allowed_errors:
                furthest, worst = np.where(excess > worst, number, furthest), worst.clip(excess)
        for number, trend in enumerate(trends):
            name, *others = (
                repr(rules.columns[p].name) for p in (trend.target.place, *trend.sources)
            )
            words = f"Column {name} is far from what goes with {join_names(others)} on"
            self._add(words, (furthest == number) & (worst > 0))

    def notices(self, places: Places) -> Iterator[str]:
        """Name the rows that were left out, and none of their values."""
        if not self.findings:
            return
        lines = [f"{f.words} {name_rows(f.rows, places, NAMED_ROWS)}." for f in self.findings]
        more = [f"... and {len(lines) - MOST_FINDINGS} more."] * (len(lines) > MOST_FINDINGS)
        opening = (
            f"{(~self.kept).sum():,} row(s) look like errors, and are not learned. If they are "
            "right, give `keep_outliers`."
        )
        yield "\n  ".join([opening, *lines[:MOST_FINDINGS], *more])
