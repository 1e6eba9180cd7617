"""Regress each number robustly on the few columns that say most about it.

The regressions find cells that are wrong only in view of the rest of their row, as in Rousseeuw and
Van den Bossche 2018, "Detecting deviating data cells". No single row can bend a regression, so a
row does not vouch for itself. The limits lie where the tail of the residuals runs out, so a heavy
tail widens them.
"""

from collections.abc import Sequence

import msgspec
import numpy as np

from undiffuse.files.columns.column import NAMED, ORDERED, UNSEEN
from undiffuse.kinds.table.outliers.far_values import is_skewed
from undiffuse.kinds.table.privacy.people import People
from undiffuse.kinds.table.rules.evidence import MOST_SEARCHED
from undiffuse.kinds.table.rules.rare_classes import Class, class_members, rare_classes_among
from undiffuse.kinds.table.rules.ruleset import RuleSet
from undiffuse.kinds.table.rules.tolerance import most_errors

# These thresholds are heuristic.
SAMPLE, FEWEST_PEOPLE, FEWEST_IN_GROUP, MOST_GROUPS = 4096, 60, 15, 32
# Each source must shrink the residuals by the factor `GAIN`, and all together by `TIGHT`.
MOST_SOURCES, GAIN, TIGHT = 4, 0.95, 0.85
# The least limit, and the point where values are clipped, in standard deviations.
NEAREST, FURTHEST = 5.0, 50.0
PENALTY_ONSET = 0.45  # No more rows than may be errors lie beyond this share of a limit.
# A tail is measured from the rank of the last possible error to this many times that rank.
TAIL_SPAN = 6


class Scale(msgspec.Struct, frozen=True):
    """A feature that standardises a column's numbers, or their logarithms: (x - centre) / spread.

    A number without a logarithm lies furthest out if the column is `positive`, and otherwise counts
    as missing.
    """

    place: int
    logarithmic: bool
    positive: bool
    centre: float
    spread: float

    def __call__(self, values: np.ndarray) -> np.ndarray:
        cells = values[:, self.place]
        if self.logarithmic:
            cells = np.log(np.where(cells <= 0, 1e-300 if self.positive else np.nan, cells))
        return ((cells - self.centre) / self.spread).clip(-FURTHEST, FURTHEST)[:, None]


class Groups(msgspec.Struct, frozen=True):
    """One-hot features for a column's common categories. Any other category gives NaN."""

    place: int
    categories: list[float]

    def __call__(self, values: np.ndarray) -> np.ndarray:
        flags = values[:, self.place, None] == self.categories
        return np.where(flags.any(1, keepdims=True), flags, np.nan)


class Trend(msgspec.Struct, frozen=True):
    """The regression of one column on others. A row that lacks a source has no residual.

        residual = (target - expected) / sqrt(1 + expected^2 / 4)

    The divisor gives more room where the sources are themselves far out.

    Attributes:
        slopes: The constant, and then a factor for each of the sources' features.
        limits: The least and the greatest residual that is not an error.
        exempt: The rare classes that do not follow the trend. Their rows have no residual.
    """

    target: Scale
    numbers: list[Scale]
    groups: list[Groups]
    slopes: list[float]
    limits: tuple[float, float] = (-1.0, 1.0)
    exempt: tuple[Class, ...] = ()

    @property
    def sources(self) -> list[int]:
        """The columns that the target is regressed on."""
        return [each.place for each in self.numbers] + [each.place for each in self.groups]

    def residuals(self, values: np.ndarray) -> np.ndarray:
        """Compute the residual of each wide row: (N,)."""
        expected = _design([*self.numbers, *self.groups], values) @ self.slopes
        expected[class_members(self.exempt, values)] = np.nan
        return (self.target(values)[:, 0] - expected) / np.hypot(1, expected / 2)

    def reach(self, values: np.ndarray) -> np.ndarray:
        """Divide each wide row's residual by the limit on its side, so that an error is above 1."""
        residuals = np.nan_to_num(self.residuals(values))
        return np.maximum(residuals / self.limits[0], residuals / self.limits[1])


def _design(sources: Sequence[Scale | Groups], values: np.ndarray) -> np.ndarray:
    return np.hstack([np.ones((len(values), 1)), *(source(values) for source in sources)])


def _rounded(number: float) -> float:
    return float(f"{number:.3g}")


def _deviation(residuals: np.ndarray) -> float:
    """Estimate a normal's standard deviation from the central 80% of its values."""
    return float(np.quantile(np.abs(residuals), 0.8)) / 1.28


def _scale(place: int, kind: str, values: np.ndarray) -> Scale | None:
    """Standardise a column with rounded constants, which are no one's own values."""
    cells = values[~np.isnan(values[:, place]), place]
    logarithmic = kind != "date" and is_skewed(cells) and bool((cells > 0).mean() > 0.9)
    positive = bool((cells > 0).all())
    cells = np.log(cells[cells > 0]) if logarithmic else cells
    if len(cells) < FEWEST_PEOPLE:
        return None
    inner = cells.clip(*np.quantile(cells, [0.02, 0.98]))
    if not np.ptp(inner):
        return None
    spread = _rounded(inner.std() * 1.04)
    centre = float(spread * np.round(inner.mean() / spread, 2))
    return Scale(place, logarithmic, positive, centre, spread)


def _groups(place: int, sample: np.ndarray, people: People) -> Groups | None:
    codes = np.nan_to_num(sample[:, place], nan=UNSEEN).astype(int)
    counts = people.count_sharing(codes, max(1, codes.max() + 1))
    common = np.argsort(-counts, kind="stable")[:MOST_GROUPS]
    common = common[counts[common] >= max(FEWEST_IN_GROUP, people.fewest)]
    return Groups(place, common.astype(float).tolist()) if len(common) > 1 else None


def _regression(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return slopes and residuals, by Cauchy weights and less weight on far-out sources."""
    weights = usual = 1 / np.square(np.abs(x).max(1) / 3).clip(1)
    for _ in range(5):
        weighted = x.T * weights
        slopes = np.linalg.solve(weighted @ x + 1e-3 * np.eye(x.shape[1]), weighted @ y)
        residuals = y - x @ slopes
        weights = usual / (1 + np.square(residuals / (2.4 * _deviation(residuals) + 1e-9)))
    return slopes, residuals


class _ForwardSelection:
    """The forward selection of each trend's sources, on a sample of rows."""

    def __init__(self, sources: list[Scale | Groups], sample: np.ndarray, people: int) -> None:
        self.sources, self.sample, self.people = sources, sample, people
        features = [source(sample) for source in sources]
        self.present = np.array([~np.isnan(each[:, 0]) for each in features])
        self.owner = np.repeat(range(len(sources)), [each.shape[1] for each in features])
        clipped = np.hstack(features).clip(-3, 3)
        means = np.nansum(clipped, 0) / self.present.sum(1).clip(1)[self.owner]
        self.features = np.nan_to_num(clipped - means).astype(np.float32)
        self.features /= np.linalg.norm(self.features, axis=0).clip(1e-9)

    def _best(self, residuals: np.ndarray, used: list[int], rows: np.ndarray) -> int | None:
        """Return the source that best explains the residuals, among those that most `rows` have."""
        spread = np.zeros(len(rows), np.float32)
        spread[rows] = residuals.clip(*(3 * _deviation(residuals) * np.array([-1, 1])))
        gains = np.square(spread @ self.features) - spread @ spread / rows.sum()
        gains = np.bincount(self.owner, gains)
        gains[self.present[:, rows].mean(1) < (0.9 if used[1:] else 0.5)] = 0
        gains[used] = 0
        return int(gains.argmax()) if gains.max() > 0 else None

    def trend(self, number: int) -> Trend | None:
        """Regress source `number` on the others. Return None if they say too little about it."""
        target, used, rows = self.sources[number], [number], self.present[number]
        assert isinstance(target, Scale)
        if rows.sum() < FEWEST_PEOPLE:
            return None
        y, found = target(self.sample)[:, 0], None
        residuals = y[rows] - np.median(y[rows])
        alone = _deviation(residuals)
        while len(used) <= MOST_SOURCES and (best := self._best(residuals, used, rows)) is not None:
            chosen, fewer = [self.sources[k] for k in (*used[1:], best)], rows & self.present[best]
            numbers = [each for each in chosen if isinstance(each, Scale)]
            groups = [each for each in chosen if isinstance(each, Groups)]
            x = _design([*numbers, *groups], self.sample[fewer])
            if min(self.people, len(x)) < max(FEWEST_PEOPLE, 10 * x.shape[1]):
                break
            slopes, left = _regression(x, y[fewer])
            if not _deviation(left) < GAIN * _deviation(residuals[fewer[rows]]):
                break
            used, rows, residuals = [*used, best], fewer, left
            found = Trend(target, numbers, groups, slopes.round(4).tolist())
        return found if _deviation(residuals) < TIGHT * alone else None


def _limit(residuals: np.ndarray, nearest: float) -> float:
    """Extrapolate the upper tail as a power law, from below all possible errors to the last row."""
    falling, rank = np.sort(residuals)[::-1].clip(nearest / 10), most_errors(len(residuals))
    logs = np.log(falling[rank : TAIL_SPAN * rank + 1])
    index = (logs[0] - logs[-1]) / np.log(TAIL_SPAN)
    growth = (rank / max(1, len(residuals) / 5000)) ** index
    return max(nearest, falling[rank] * max(growth, 1 / PENALTY_ONSET))


def _with_exemptions(
    trends: list[Trend], rules: RuleSet, values: np.ndarray, people: People
) -> list[Trend]:
    """Exempt each rare class that accounts for outliers from the trends that it misses."""
    off = np.array([trend.reach(values) > 1 for trend in trends], bool).reshape(-1, len(values))
    classes = rare_classes_among(off.sum(0) > 0, rules.columns, values)
    rows = {each: class_members([each], values) for each in classes}
    shared = [each for each in rows if people[rows[each]].count >= people.fewest]
    return [
        msgspec.structs.replace(trend, exempt=tuple(c for c in shared if own[rows[c]].any()))
        for trend, own in zip(trends, off, strict=True)
    ]


def fit_trends(rules: RuleSet, values: np.ndarray, people: People) -> list[Trend]:
    """Fit the trends of shuffled wide rows. Columns that rules compute are left out."""
    sample, sampled = values[:SAMPLE], people[:SAMPLE]
    free = [
        (place, column.kind)
        for place, column in enumerate(rules.columns)
        if place not in rules.derivers and column.zone_of is None
    ]
    scales = [*filter(None, (_scale(p, kind, values) for p, kind in free if kind in ORDERED))]
    groups = [*filter(None, (_groups(p, sample, sampled) for p, kind in free if kind in NAMED))]
    if sampled.count < FEWEST_PEOPLE or not scales:
        return []
    scales, trends = scales[:MOST_SEARCHED], []
    search = _ForwardSelection([*scales, *groups[:MOST_SEARCHED]], sample, sampled.count)
    for trend in filter(None, map(search.trend, range(len(scales)))):
        residuals = trend.residuals(values)
        residuals = residuals[~np.isnan(residuals)]
        cells = sample[:, trend.target.place]
        step = rules.columns[trend.target.place].step / trend.target.spread
        step /= np.nanmedian(cells) if trend.target.logarithmic else 1
        deviation = max(_deviation(residuals), step / 2, 0.01)
        low, high = (_rounded(k * _limit(k * residuals, NEAREST * deviation)) for k in (-1, 1))
        trends.append(msgspec.structs.replace(trend, limits=(low, high)))
    return _with_exemptions(trends, rules, values, people)
