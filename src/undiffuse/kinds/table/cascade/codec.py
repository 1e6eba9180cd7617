"""Encode rows as the positions of numbers within their bins, and the indices of states."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, ClassVar, NamedTuple

import msgspec
import numpy as np
import torch
from scipy.special import ndtr, ndtri
from torch import Tensor

from undiffuse.core import Condition, Part
from undiffuse.files.columns.column import NAMED, Column
from undiffuse.kinds.table.cascade import partition
from undiffuse.kinds.table.cascade.copula import Copula
from undiffuse.kinds.table.cascade.partition import Partition
from undiffuse.kinds.table.codec import CONDITIONED, TableCodec, check_width, gap_shares
from undiffuse.kinds.table.drawing.request import Choice
from undiffuse.kinds.table.layout import RowLayout
from undiffuse.kinds.table.marginals.distributions import ONE_DIGIT, Ordered
from undiffuse.kinds.table.privacy.people import People
from undiffuse.kinds.table.privacy.tally import Tally
from undiffuse.kinds.table.rules.combinations import RADIX, Gap, Pairs
from undiffuse.kinds.table.rules.lookup import Lookup
from undiffuse.kinds.table.rules.ruleset import RuleSet

# About the most states in a row, and the most in one variable.
STATES, LARGEST_VARIABLE = 2048, 512


class CellLocations(NamedTuple):
    """The results of `Partition.locate` for each column of wide rows, each (B, columns)."""

    atom: np.ndarray
    start: np.ndarray
    stop: np.ndarray


def _lookups(rules: RuleSet) -> list[Lookup]:
    return [rule for rule in rules.rules if isinstance(rule, Lookup) and rule.pairwise]


def _groups(place: int, categories: list[float], shares: list[float], rules: RuleSet) -> list[int]:
    """Split categories into groups of about the root of their number.

    No group mixes the parents of a hierarchy.
    """
    rows = np.full((len(categories), len(rules.columns)), np.nan)
    rows[:, place], size = categories, math.isqrt(len(categories) - 1) + 1
    parents = [rule.derived(rows) for rule in _lookups(rules) if rule.places[1] == place]
    for rule in rules.rules:
        if isinstance(rule, Pairs) and rule.only and rule.places[0] == place:
            parent = dict(divmod(code, RADIX) for code in rule.codes)
            parents.append(np.array([parent.get(int(each), -1) for each in categories]))
    family = np.zeros(len(categories), int)
    for answers in sorted(parents, key=lambda answers: len(np.unique(answers))):
        finer = np.unique(
            np.stack([family, np.nan_to_num(answers)], 1), axis=0, return_inverse=True
        )
        family = finer[1].ravel() if len(finer[0]) <= LARGEST_VARIABLE - 2 * size else family
    order = np.lexsort([np.negative(shares), family])
    place_in_family = np.arange(len(order)) - np.searchsorted(family[order], family[order])
    groups = np.empty(len(order), int)
    groups[order] = np.cumsum(place_in_family % size == 0) - 1
    return groups.tolist()


def _with_thresholds(
    cuts: list[float], place: int, marginal: Ordered, rules: RuleSet
) -> list[float]:
    """Add cuts where another cell starts to be empty, so that the chain can enforce that rule."""
    edges = list(cuts)
    for rule in rules.rules:
        if isinstance(rule, Gap) and rule.places[1] == place:
            due = tuple((-np.inf if rule.bound else value, value) for value in rule.values)
            for ends in Choice("", due).on_steps(rules.columns[place]):
                starts, stops = marginal.interval(np.array(ends))
                edges += [starts[0], stops[1]]
    ordered = np.sort(edges)
    return ordered[(np.diff(ordered, prepend=0) > 1e-9) & (ordered < 1 - 1e-9)].tolist()


@dataclass(frozen=True, kw_only=True)
class CascadeCodec(TableCodec):
    """The codec of a cascade: one normal for each binned column, then each variable's state.

    A normal is Phi^-1 of the value's position in its bin, and is random where the state alone
    determines the cell. A table without bins has one dummy normal. The variables are in the order
    of the columns, except that those which a rule computes come last, so that nothing depends on
    what is drawn for them.

    Attributes:
        cuts: For each column, the quantiles between its bins.
        groups: For each column that is drawn as two variables, the group of each category.
    """

    cuts: list[list[float]]
    groups: list[list[int]]

    head: ClassVar[str] = "cascade"

    @classmethod
    def fit(
        cls, columns: list[Column], rules: RuleSet, values: np.ndarray, people: People, origin: str
    ) -> "CascadeCodec":
        room = max(8, STATES // len(rules.columns))
        codes = {rule.places[1] for rule in _lookups(rules)}
        each = enumerate(zip(rules.columns, values.T, strict=True))
        fits = [partition.fit(Tally(x, people, c), room, place in codes) for place, (c, x) in each]
        marginals, peaks, cuts = (list(parts) for parts in zip(*fits, strict=True))
        for place, marginal in enumerate(marginals):
            if isinstance(marginal, Ordered):
                cuts[place] = _with_thresholds(cuts[place], place, marginal, rules)
        counts = [len(c.categories) for c in rules.columns if c.kind in NAMED]
        roomy = sum(count for count in counts if count <= LARGEST_VARIABLE) <= STATES
        groups = [
            _groups(place, marginal.values, marginal.shares, rules)
            if column.kind in NAMED
            and len(marginal.values) > (LARGEST_VARIABLE if roomy else ONE_DIGIT)
            else []
            for place, (column, marginal) in enumerate(zip(rules.columns, marginals, strict=True))
        ]
        codec = cls(
            columns=columns,
            marginals=marginals,
            peaks=peaks,
            gaps=gap_shares(rules.columns, values),
            rows=people.count,
            fewest=people.fewest,
            rules=rules.rules,
            cuts=cuts,
            groups=groups,
        )
        varied = [p for p in codec.partitions if (p.binned or len(p.indices) > 1) and p.gap < 1]
        widths = (sum(map(len, p.shares)) if p.column.kind in NAMED else 1 for p in varied)
        check_width(sum(widths), origin)
        return codec

    @classmethod
    def parse_fields(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return super().parse_fields(fields) | {
            "cuts": msgspec.convert(fields["cuts"], list[list[float]]),
            "groups": msgspec.convert(fields["groups"], list[list[int]]),
        }

    @cached_property
    def partitions(self) -> list[Partition]:
        """The states of each column of a wide row."""
        lists = self.ruleset.columns, self.marginals, self.peaks, self.gaps, self.cuts, self.groups
        return [Partition(*parts) for parts in zip(*lists, strict=True)]

    @cached_property
    def computed(self) -> list[int]:
        """The derived columns in their order, except those that the chain can draw correctly."""
        computed: list[int] = []
        for target, rule in self.ruleset.derivers.items():
            both = [self.partitions[place] for place in rule.places]
            by_factor = rule.pairwise and not (both[0].groups or any(p.binned for p in both))
            if not by_factor or rule.places[1] in computed:
                computed.append(target)
        return computed

    @cached_property
    def variables(self) -> dict[int, slice]:
        """The slice of variables of each column, in the order in which they are drawn."""
        order = [place for place in range(len(self.partitions)) if place not in self.computed]
        order += self.computed
        counts = [len(self.partitions[place].shares) for place in order]
        starts = accumulate(counts, initial=0)
        return {p: slice(i, i + count) for p, i, count in zip(order, starts, counts, strict=False)}

    @cached_property
    def owners(self) -> list[int]:
        """The column of each variable."""
        return [place for place in self.variables for _ in self.partitions[place].shares]

    @cached_property
    def binned(self) -> list[int]:
        """The column of each normal."""
        return [place for place, each in enumerate(self.partitions) if each.binned] or [0]

    @cached_property
    def layout(self) -> RowLayout:
        states = tuple(len(s) for place in self.variables for s in self.partitions[place].shares)
        return RowLayout(len(self.binned) + len(states), states=states)

    def locate(self, batch: np.ndarray) -> CellLocations:
        """Find each cell's atom, and its interval within that atom's bin."""
        each = (p.locate(values) for p, values in zip(self.partitions, batch.T, strict=True))
        return CellLocations(*(np.stack(parts, 1) for parts in zip(*each, strict=True)))

    def states(self, atom: np.ndarray) -> np.ndarray:
        """Convert each column's atoms to each variable's states."""
        return np.hstack([self.partitions[p].indices[atom[:, p]] for p in self.variables])

    def has_state(self, batch: np.ndarray) -> np.ndarray:
        """Mark the cells that are `usable`, or are missing in a column that has missing values."""
        return self.usable(batch) | (np.isnan(batch) & np.greater(self.gaps, 0))

    def encode_wide(self, batch: np.ndarray, uniform: np.ndarray) -> Tensor:
        atom, start, stop = self.locate(batch)
        normals = ndtri((start + (stop - start) * uniform)[:, self.binned].clip(1e-7, 1 - 1e-7))
        channels = ((self.states(atom) + 0.5) / self.layout.states - 0.5) * math.sqrt(12)
        return torch.from_numpy(np.hstack([normals, channels]).astype(np.float32))

    def decode_wide(self, x: Tensor) -> np.ndarray:
        code, sizes = x.cpu().numpy().astype(float), np.array(self.layout.states)
        positions = np.full((len(code), len(self.partitions)), 0.5)
        positions[:, self.binned] = ndtr(code[:, : len(self.binned)])
        states = (code[:, len(self.binned) :] / math.sqrt(12) + 0.5) * sizes
        states = states.clip(0, sizes - 1).astype(int)
        each = enumerate(self.partitions)
        return np.stack(
            [p.decode(states[:, self.variables[i]], positions[:, i]) for i, p in each], 1
        )

    def cells(self, x: Tensor, placed: np.ndarray, stated: np.ndarray) -> Condition:
        """Reveal from rows x the normals of `placed` cells and the states of `stated` ones."""
        given = np.hstack([placed[:, self.binned], stated[:, self.owners]])
        return Condition(cells=Part(x, torch.from_numpy(given).to(x.device)))

    def settled(self, x: Tensor) -> Condition:
        stated = np.ones((len(x), len(self.partitions)), bool)
        return self.cells(x, ~stated, stated)

    def random_cells(self, x: Tensor, values: np.ndarray, rng: np.random.Generator) -> Condition:
        """Reveal all states, and for some of the rows a random share of their numbers."""
        chance, share = rng.random((2, len(x), 1))
        placed = rng.random(values.shape) < share * (chance < CONDITIONED)
        return self.cells(x, placed, self.has_state(values))

    def copula(self, batch: np.ndarray) -> Copula:
        """Fit a copula to wide rows, for the binned numbers. Computed columns are left out."""
        atom, start, stop = self.locate(batch)
        middle, scores = (start + stop) / 2, np.zeros((len(batch), len(self.owners)))
        for place in self.variables.keys() - self.computed:
            own = self.partitions[place].scores(atom[:, place], middle[:, place])
            scores[:, self.variables[place].start] = own
        targets = torch.tensor([self.variables[place].start for place in self.binned])
        return Copula.fit(torch.from_numpy(scores), targets)

    def encode_for_comparison(self, batch: np.ndarray) -> Tensor:
        """Encode rows for measuring distances.

        A number becomes its normal score and a missing flag, and a category becomes one-hot. Flags
        and one-hot values are scaled by 2.
        """
        wide, parts = self.ruleset.widened(batch), []
        (atom, start, stop), usable = self.locate(wide), self.has_state(wide)
        for place, each in enumerate(self.partitions[: self.ruleset.shown]):
            states = each.indices[atom[:, place]].T
            if each.column.kind in NAMED:
                hots = (
                    s[:, None] == range(len(k)) for s, k in zip(states, each.shares, strict=True)
                )
                parts += [2.0 * (hot & usable[:, place, None]) for hot in hots]
                continue
            score = each.scores(atom[:, place], (start + stop)[:, place] / 2)
            parts += [score, *[2.0 * np.isnan(wide[:, place])] * (each.gap > 0)]
        return torch.from_numpy(np.column_stack(parts).astype(np.float32))
