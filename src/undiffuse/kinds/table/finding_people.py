"""Finding the columns that say whose a table's row is.

A person's key repeats, has many values, and keeps other columns constant. So does a city, which
fixes its country. What marks a person is a key that looks like one, or constant columns that nearly
tell the groups apart, as birth dates do. A name counts only against weak evidence from the values.
In doubt a column is taken for a person's, which costs some detail and leaks nothing.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from undiffuse.errors import choose
from undiffuse.files.tables.sheet import tidy
from undiffuse.kinds.table.cells import Cells
from undiffuse.kinds.table.columns import FORMS, NAMED, ORDERED
from undiffuse.kinds.table.inference import AMOUNT_NAME, TIMED
from undiffuse.kinds.table.people import FEWEST, Owners
from undiffuse.kinds.table.personal import MAYBE_PERSON, THING, plain_words
from undiffuse.kinds.table.repeats import Grouping, Repeats

# All are hand-set. The first three are the fewest groups, for ever weaker evidence.
SURE, KEYED, IDENTIFIED = 8, 20, 40
TELLING = 0.5  # Constants identify the groups if they have this many combinations for each.
ALIKE = 0.7  # A grouping with this share of another's groups is taken for the same.
EXPLAINED, SAME = 0.8, 0.98  # The R^2 of a number that follows from others, or only restates one.
MOST_KEYS, MOST_JOINT_KEYS = 100, 12  # The columns that are tried alone, and with others.
PLACE_OR_TIME = re.compile(
    r"\b(zip\d?|zipcode|plz|cep|fips|postal|post ?code|postleitzahl|time|period|quarter|wave)\b"
)
UNLEARNED = ("identifier", "text")


def codes_of(cells: Cells) -> np.ndarray:
    """Number each row's cell, with -1 for anything that is spelt like a gap."""
    same = np.arange(len(cells.distinct)) if cells.native else pd.factorize(cells.texts)[0]
    return np.append(np.where(cells.markers, -1, same), -1)[cells.codes].astype(np.int32)


class _Search:
    """The evidence about one table, whose columns have those `kinds`."""

    def __init__(self, table: list[Cells], kinds: Sequence[str]) -> None:
        self.table, self.kinds = table, kinds
        self.repeats = Repeats([*map(codes_of, table)])
        self.by, self.numbers = cache(self.repeats.by), cache(self._numbers)

    def _numbers(self, place: int) -> np.ndarray:
        """The sampled rows' values. They are NaN for a column that holds no numbers or times."""
        cells, kind = self.table[place], self.kinds[place]
        if kind not in ORDERED:
            digits = cells.texts.where(cells.texts.str.fullmatch(r"[0-9]{1,15}"))
            return cells.spread(pd.to_numeric(digits).to_numpy(float))[self.repeats.rows]
        parsed = FORMS[kind].choose(cells, self.table)
        return cells.spread(np.where(parsed.valid, parsed.values, np.nan))[self.repeats.rows]

    def _name(self, place: int) -> str:
        return plain_words(str(self.table[place].name))

    def is_named_as_thing(self, place: int) -> bool:
        name = self._name(place)
        return bool(THING.search(name) and not MAYBE_PERSON.search(name))

    def _is_named_as_value(self, place: int) -> bool:
        name = self._name(place)
        return bool(PLACE_OR_TIME.search(name) or TIMED.search(name) or AMOUNT_NAME.search(name))

    def looks_like_key(self, place: int) -> bool:
        """Whether a column holds serial numbers, long codes, or text of one shape with digits.

        Any whole numbers but years count in the first column, where keys usually stand.
        """
        kind, firsts = self.kinds[place], self.by(place).firsts
        if kind in UNLEARNED:
            return True
        if kind not in ("integer", *NAMED) or self._is_named_as_value(place) or len(firsts) < 2:
            return False
        values = self.numbers(place)[firsts]
        if np.isnan(values).any():
            cells = self.table[place]
            texts = cells.texts[~cells.markers][:1000]
            shapes = texts.str.replace(r"[^\W_]+", "x", regex=True)
            return bool(texts.str.contains(r"\d").mean() > 0.9 and shapes.nunique() <= 2)
        years = 1700 < values.min() <= values.max() < 2100
        serial = np.ptp(values) < 1.5 * len(values) and not years
        lengths = np.bincount(np.log10(values.clip(1)).astype(int), minlength=5)
        long = lengths[4:].max() > 0.85 * len(values) and (values % 5 == 0).mean() < 0.5
        return bool(values.min() >= 0 and (serial or long or (place == 0 and not years)))

    def _is_time_axis(self, place: int) -> bool:
        """Whether a column's dates fill most of their range at one step, as days of sales do."""
        if self.kinds[place] != "date":
            return False
        steps = np.diff(np.unique(self.numbers(place)[self.by(place).firsts]))
        return bool(len(steps) > KEYED and np.nanmedian(steps) < 1.2 * np.nanmin(steps))

    def _explained(self, place: int, others: Sequence[int], groups: Grouping) -> float:
        """The R^2 of a number's ranks on others. It is near 1 for a total and its parts."""
        columns = [place, *(each for each in others if self.kinds[each] in ORDERED)]
        if self.kinds[place] not in ORDERED or len(columns) < 2:
            return 0.0
        values = np.array([self.numbers(each)[groups.firsts] for each in columns])
        own, *rest = rankdata(np.nan_to_num(values), axis=1) - (len(groups) + 1) / 2
        misses = own - np.linalg.lstsq(np.transpose(rest), own)[0] @ rest
        return float(1 - misses @ misses / (own @ own or 1))

    def _is_banded(self, place: int, groups: Grouping) -> bool:
        """Whether each value of a constant goes with one range of the key, as an age group does."""
        firsts = groups.firsts[self.numbers(groups.key[0])[groups.firsts].argsort(kind="stable")]
        changes = np.count_nonzero(np.diff(self.repeats.codes[place, firsts]))
        return self.kinds[groups.key[0]] in ORDERED and changes < self.repeats.distinct[place]

    def _identify(self, groups: Grouping, places: Sequence[int]) -> bool:
        """Whether those columns tell apart enough groups, and are more than the key in other terms.

        A second word for each group, such as a state's abbreviation, is no evidence. Nor is the
        logarithm of a number.
        """
        first, distinct = groups.key[0], self.repeats.distinct
        own = [p for p in places if self.kinds[p] not in NAMED or distinct[p] != distinct[first]]
        own = [place for place in own if self._explained(first, [place], groups) < SAME]
        small = len(groups) ** 2 > groups.sizes.sum() / 4
        return (
            groups.evenness >= IDENTIFIED
            and small
            and self.repeats.combinations(groups, own) >= TELLING * len(groups)
            and all(
                self._explained(p, [*{first, *own} - {p}], groups) < EXPLAINED for p in groups.key
            )
        )

    def is_person(self, groups: Grouping) -> bool:
        """Whether the groups of one column are taken for people."""
        (place,), constants = groups.key, groups.constants()
        if self.kinds[place] in UNLEARNED:
            repeated = (groups.sizes > 1).sum() >= FEWEST or groups.sizes.max() >= FEWEST
            many = len(groups) >= max(KEYED, groups.sizes.sum() ** 0.5)
            return bool(repeated and (constants or many))
        if not constants or self._is_time_axis(place):
            return False
        dates = (p for p in constants if self.kinds[p] == "date" and not self._is_time_axis(p))
        born = any(self.repeats.distinct[p] > TELLING * len(groups) for p in dates)
        if self.looks_like_key(place):
            scattered = not all(self._is_banded(p, groups) for p in constants)
            return born or (groups.evenness >= KEYED and scattered)
        if self.is_named_as_thing(place):
            return False
        return (born and self.kinds[place] in NAMED) or self._identify(groups, constants)

    def joint(self, place: int) -> Grouping | None:
        """People whom no column tells apart alone, as when birth dates collide in a large table."""
        groups = self.by(place)
        known = set(groups.constants())
        for _ in range(2):
            kappa = groups.kappa * (self.repeats.distinct >= SURE)
            kappa[[*known]] = 0
            if kappa.max() < 0.05:
                return None
            partner = int(kappa.argmax())
            known |= {partner, *self.by(partner).constants()}
            groups = self.by(*groups.key, partner)
            found = [each for each in groups.constants(0.97) if each not in known]
            if found and groups.sizes[groups.sizes > 1].sum() > 0.3 * groups.sizes.sum():
                dated = self.kinds[place] == "date" and groups.evenness >= IDENTIFIED
                # Columns of which one nearly fixes another describe a thing, as a model its seats.
                apart = all(self.by(each).kappa[[*groups.key]].max() < 0.6 for each in groups.key)
                if dated or (apart and self._identify(groups, [*groups.key[1:], *found])):
                    return groups
        return None

    def candidates(self) -> list[Grouping]:
        """All groupings that may be people, the finest first."""
        distinct, present = self.repeats.distinct, (self.repeats.codes >= 0).sum(1)
        order = np.argsort(-distinct, kind="stable").tolist()
        tried = [place for place in order if SURE <= distinct[place] < present[place]][:MOST_KEYS]
        found = [groups for groups in map(self.by, tried) if self.is_person(groups)]
        joint = filter(None, map(self.joint, tried[:MOST_JOINT_KEYS]))
        return found or [*filter(None, [next(joint, None)])]

    def is_surely_key(self, groups: Grouping) -> bool:
        """Whether a grouping's column is to get fresh values, as it is no measurement or date."""
        place, *more = groups.key
        words = self.kinds[place] in NAMED and np.isnan(self.numbers(place)).all()
        return not more and (words or self.looks_like_key(place))


def _different(search: _Search, found: list[Grouping]) -> Iterator[Grouping]:
    """Keep one of each set of nearly equal groupings, and things only if nothing else is left."""
    found = [each for each in found if not search.is_named_as_thing(each.key[0])] or found
    kept: list[Grouping] = []
    for groups in sorted(found, key=lambda each: not search.is_surely_key(each)):
        alike = (each for each in kept if groups.key[0] in each.constants())
        if not any(len(groups) > ALIKE * len(each) for each in alike):
            kept.append(groups)
    # The split goes by the first, which is to hold whole groups of the others where it can.
    first = max(kept, key=len)
    for groups in sorted(kept, key=len, reverse=True):
        first = groups if groups.key[0] in first.constants() else first
    yield first
    yield from (each for each in kept if each is not first)


def find_people(
    table: list[Cells], kinds: Sequence[str], stated: str | int | None
) -> tuple[Owners, list[int]]:
    """Find whose each row is.

    Args:
        table: The table's columns.
        kinds: The kind of each column.
        stated: The name of the person's column, "none" to deny that there is one, or None to look.

    Returns:
        The columns that show the people, and the places of the keys, which are to come back fresh.
    """
    if stated == "none" or not len(table[0].sheet):
        return Owners(), []
    search, names = _Search(table, kinds), [tidy(cells.name) for cells in table]
    if stated is None:
        found = search.candidates()
        keys = [*_different(search, found)] if found else []
        fresh = [each.key[0] for each in keys if search.is_surely_key(each)]
    else:
        place = choose({name: i for i, name in enumerate(names)}, tidy(stated), "`person`")
        found = keys = [search.by(place)]
        fresh = [place] * (kinds[place] in ("integer", *NAMED))
    traits = {place for each in keys for place in each.constants()}
    # A second key of the same people, such as a record number, and the key of a part of a person.
    finer = (each.key[0] for each in found if keys[0].key[0] in each.constants())
    twins = (p for p in traits if search.repeats.distinct[p] >= min(map(len, keys)) >= SURE)
    fresh += [place for place in {*finer, *twins} if search.looks_like_key(place)]
    named = [[names[place] for place in each.key] for each in keys]
    return Owners(named, [names[place] for place in sorted(traits)]), sorted({*fresh})
