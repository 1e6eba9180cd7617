"""Find the columns that say which person a row belongs to.

A person's key repeats, has many values, and keeps other columns constant. But so does a city, which
fixes its country. What marks a person is a column that looks like a key, a birth date, or constant
columns that are too varied for a hierarchy. A column's name counts only where its values leave a
doubt. In doubt a column is taken to mark people, which costs some detail and leaks nothing.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
import scipy

from undiffuse.errors import choose
from undiffuse.files.columns import clock, key_hints
from undiffuse.files.columns.cells import Cells
from undiffuse.files.columns.column import FORMS, NAMED, ORDERED
from undiffuse.files.tables.sheet import tidy
from undiffuse.kinds.table.privacy.people import FEWEST, PersonColumns
from undiffuse.kinds.table.privacy.repeats import Grouping, Repeats

# These thresholds are heuristic. The first three are the fewest groups that are needed, for ever
# weaker evidence.
FEW, SOME, MANY = 8, 20, 40
IDENTIFYING_SHARE = (
    0.5  # Constant columns identify the groups if they have this many combinations per group.
)
SAME_GROUPING = 0.7  # A grouping with this share of another's groups is taken to be the same.
STRONG_KAPPA = 0.97  # A constant column with at least this kappa is evidence by itself.
# The R^2 at which a number follows from others, and at which it only restates one.
EXPLAINED, SAME = 0.8, 0.98
# The most columns that are tried alone, and together with others.
MOST_KEYS, MOST_JOINT_KEYS = 100, 12
UNLEARNED = ("identifier", "text")


class _PersonSearch:
    """The search for people in one table, whose columns have the given `kinds`."""

    def __init__(self, table: list[Cells], kinds: Sequence[str]) -> None:
        self.table, self.kinds = table, kinds
        self.repeats = Repeats([cells.value_codes() for cells in table])
        self.meanings = [key_hints.meaning(cells.name) for cells in table]
        self.by, self.numbers = cache(self.repeats.by), cache(self._numbers)

    def _numbers(self, place: int) -> np.ndarray:
        """Return a column's values in the sampled rows, or NaN if it holds no numbers or times."""
        cells, kind = self.table[place], self.kinds[place]
        if kind not in ORDERED:
            digits = cells.texts.where(cells.texts.str.fullmatch(r"[0-9]{1,15}"))
            return cells.spread(pd.to_numeric(digits).to_numpy(float))[self.repeats.rows]
        parsed = FORMS[kind].choose(cells, self.table)
        return cells.spread(np.where(parsed.valid, parsed.values, np.nan))[self.repeats.rows]

    def _texts(self, place: int) -> pd.Series | None:
        """Return some distinct texts of a category column, or None if all are whole numbers."""
        cells = self.table[place]
        if self.kinds[place] not in NAMED:
            return None
        texts = cells.texts[~cells.markers][:1000]
        return None if texts.str.fullmatch(r"[0-9]{1,15}").all() else texts

    def looks_like_key(self, place: int, surely: bool = False) -> bool:
        """Return whether a column holds codes with digits, or long numbers.

        Unless `surely` is true, serial numbers count too, as do any integers in the first column.
        """
        kind, meaning, firsts = self.kinds[place], self.meanings[place], self.by(place).firsts
        if kind in UNLEARNED or (meaning in ("person", "key") and kind in ("integer", *NAMED)):
            return True
        if kind not in ("integer", *NAMED) or meaning in ("value", "birth") or len(firsts) < 2:
            return False
        if (texts := self._texts(place)) is not None:
            return key_hints.are_numbered(texts) or (not surely and key_hints.are_codes(texts))
        values = np.nan_to_num(self.numbers(place)[firsts])
        years = 1700 < values.min() <= values.max() < 2100
        serial = (place == 0 or np.ptp(values) < 1.5 * len(values)) and values.min() >= 0
        return key_hints.are_long_numbers(values, 5 + surely) or (serial and not (surely or years))

    def is_thing(self, groups: Grouping) -> bool:
        """Return whether the key, or a constant column as varied as it, is named like a thing."""
        twins = (
            p for p in groups.constants() if self.repeats.distinct[p] > SAME_GROUPING * len(groups)
        )
        meanings = {self.meanings[place] for place in (*groups.key, *twins)}
        return "thing" in meanings and not meanings & {"person", "birth"}

    def _is_time_axis(self, place: int) -> bool:
        """Return whether a column's dates fill their range at one step, as daily sales do."""
        if self.kinds[place] != "date":
            return False
        steps = np.diff(np.unique(self.numbers(place)[self.by(place).firsts]))
        return bool(len(steps) > SOME and np.nanmedian(steps) < 1.2 * np.nanmin(steps))

    def _explained(self, place: int, others: Sequence[int], groups: Grouping) -> float:
        """Return the R^2 of a number's ranks on those of others.

        A total and its parts give about 1.
        """
        columns = [place, *(each for each in others if self.kinds[each] in ORDERED)]
        if self.kinds[place] not in ORDERED or len(columns) < 2:
            return 0.0
        values = np.array([self.numbers(each)[groups.firsts] for each in columns])
        own, *rest = scipy.stats.rankdata(np.nan_to_num(values), axis=1) - (len(groups) + 1) / 2
        misses = own - np.linalg.lstsq(np.transpose(rest), own)[0] @ rest
        return float(1 - misses @ misses / (own @ own or 1))

    def _restates(self, place: int, groups: Grouping) -> bool:
        """Return whether a constant column is a synonym, a band or a date part of the key."""
        key, distinct = groups.key[0], self.repeats.distinct
        if self.kinds[key] not in ORDERED:
            return self.kinds[place] in NAMED and distinct[place] == distinct[key]
        values, own = self.numbers(key)[groups.firsts], self.repeats.codes[place, groups.firsts]
        parts = [clock.part_of(values, part) for part in clock.PARTS if self.kinds[key] == "date"]
        shares = np.unique(own, return_counts=True)[1] / len(own)
        by_chance = (len(own) - 1) * (1 - shares @ shares)
        changes = (
            np.count_nonzero(np.diff(own[x.argsort(kind="stable")])) for x in [values, *parts]
        )
        banded = min(map(int, changes)) <= max(2.0, float(by_chance) / 2)
        return bool(banded or self._explained(key, [place], groups) > SAME)

    def _traits(self, groups: Grouping, places: Sequence[int]) -> list[int]:
        """Keep the constant columns that say something new, or none if they determine the key."""
        own = [place for place in places if not self._restates(place, groups)]
        both = {groups.key[0], *own}
        follows = any(self._explained(p, [*both - {p}], groups) > EXPLAINED for p in groups.key)
        return [] if follows else own

    def _traits_identify(self, groups: Grouping, traits: Sequence[int]) -> bool:
        """Return whether the groups are many and small, and the traits tell most of them apart."""
        many = len(groups) >= max(SOME, groups.sizes.sum() ** 0.5 / 2)
        return many and self.repeats.combinations(groups, traits) >= IDENTIFYING_SHARE * len(groups)

    def _traits_cross(self, groups: Grouping, traits: Sequence[int]) -> bool:
        """Return whether two traits cross, as sex and plan do, and country and continent do not."""
        pairs = combinations(sorted(traits, key=self.repeats.distinct.__getitem__)[:FEW], 2)
        count = self.repeats.combinations
        return any(count(groups, [a, b]) > 1.4 * count(groups, [b]) for a, b in pairs)

    def has_birth_date(self, groups: Grouping) -> bool:
        """Return whether a constant column is a date that nearly every group has to itself."""
        dates = (p for p in groups.constants() if self.kinds[p] == "date")
        varied = (p for p in dates if self.repeats.distinct[p] > IDENTIFYING_SHARE * len(groups))
        return any(not self._is_time_axis(place) for place in varied)

    def _is_key(self, groups: Grouping, traits: Sequence[int]) -> bool:
        """Return whether a column that looks like a key is a person's."""
        (place,), count = groups.key, len(groups)
        named, sure = self.meanings[place] == "person", self.looks_like_key(place, surely=True)
        known = self.kinds[place] in UNLEARNED or self.meanings[place] in ("person", "key")
        if self.has_birth_date(groups):
            return sure or count >= FEW
        if self.is_thing(groups) and self.kinds[place] not in UNLEARNED:
            return sure and self._traits_identify(groups, groups.constants())
        if not (known or groups.mostly_repeat):
            return self._traits_identify(groups, traits)
        if sure and groups.constants():
            return count >= FEW or (named and self._traits_cross(groups, groups.constants()))
        if traits:
            return count >= SOME or (count >= FEW and self._traits_cross(groups, traits))
        repeated = (groups.sizes > 1).sum() >= FEWEST or groups.sizes.max() >= FEWEST
        return bool(sure and repeated and count >= SOME)

    def is_person(self, groups: Grouping) -> bool:
        """Return whether the groups of one column are taken for people."""
        (place,), count = groups.key, len(groups)
        if self._is_time_axis(place):
            return False
        kind, traits = self.kinds[place], self._traits(groups, groups.constants())
        others = [each for each in traits if self.meanings[each] != "sex"]
        has_sex = len(others) < len(traits)
        if (
            has_sex
            and count >= FEWEST
            and self.repeats.combinations(groups, others) > SAME_GROUPING * count
        ):
            return True
        if self.looks_like_key(place):
            return self._is_key(groups, traits)
        if count < FEW or self.is_thing(groups):
            return False
        if kind == "date":
            born = self.meanings[place] == "birth" and groups.mostly_repeat
            return born or bool((groups.kappa[traits] >= STRONG_KAPPA).any())
        if kind in NAMED and self.has_birth_date(groups):
            return True
        # An amount that most rows have, such as 0, identifies no one.
        mostly_one_value = kind in ORDERED and groups.sizes.max() > groups.sizes.sum() / 2
        if (
            mostly_one_value
            or not groups.mostly_repeat
            or count < max(SOME, groups.sizes.sum() ** 0.5 / 2)
        ):
            return False
        crossed, identified = (
            self._traits_cross(groups, traits),
            self._traits_identify(groups, traits),
        )
        if kind in NAMED and self.meanings[place] == "value":
            return crossed and identified
        return crossed or identified or (has_sex and kind in ORDERED)

    def joint(self, place: int) -> Grouping | None:
        """Find people whom only several columns tell apart, as when birth dates collide."""
        groups = self.by(place)
        if self.kinds[place] == "date" and not self._is_time_axis(place):
            # If most people have one row, dates that collide by chance hide the few with many rows.
            large = self.by(place, fewest=FEWEST)
            found = [
                each
                for each in large.constants(STRONG_KAPPA)
                if self.repeats.distinct[each] >= MANY
            ]
            if traits := self._traits(groups, found):
                return self.by(place, traits[0])
        known = set(groups.constants())
        for _ in range(2):
            kappa = groups.kappa * (self.repeats.distinct >= FEW)
            kappa[[*known]] = 0
            if kappa.max() < 0.05:
                return None
            partner = int(kappa.argmax())
            known |= {partner, *self.by(partner).constants()}
            groups = self.by(*groups.key, partner)
            found = [each for each in groups.constants(STRONG_KAPPA) if each not in known]
            if found and groups.sizes[groups.sizes > 1].sum() > 0.3 * groups.sizes.sum():
                dated = self.kinds[place] == "date" and len(groups) >= MANY
                # Columns that nearly determine each other describe a thing, as a car model and its
                # seats do.
                apart = all(self.by(each).kappa[[*groups.key]].max() < 0.6 for each in groups.key)
                traits = self._traits(groups, [*groups.key[1:], *found])
                if dated or (
                    apart and len(groups) >= MANY and self._traits_identify(groups, traits)
                ):
                    return groups
        return None

    def candidates(self) -> list[Grouping]:
        """Return all groupings that may be people, the finest first."""
        distinct, present = self.repeats.distinct, (self.repeats.codes >= 0).sum(1)
        order = np.argsort(-distinct, kind="stable").tolist()
        tried = [place for place in order if 1 < distinct[place] < present[place]][:MOST_KEYS]
        found = [groups for groups in map(self.by, tried) if self.is_person(groups)]
        seeds = [place for place in tried[:MOST_JOINT_KEYS] if distinct[place] >= FEW]
        joint = filter(None, map(self.joint, seeds))
        return found or [*filter(None, [next(joint, None)])]

    def is_surely_key(self, groups: Grouping) -> bool:
        """Return whether a grouping's column is a key to replace, not a measurement or a date."""
        place, *more = groups.key
        if more or self._texts(place) is not None or self.looks_like_key(place):
            return not more
        unnamed = self.kinds[place] == "integer" and not self.meanings[place]
        return unnamed and key_hints.are_uniform(self.numbers(place)[groups.firsts])


def _distinct_groupings(search: _PersonSearch, found: list[Grouping]) -> Iterator[Grouping]:
    """Keep one of each set of nearly equal groupings, and things only if nothing else is left."""
    found = [each for each in found if not search.is_thing(each)] or found
    # A further key with few groups would cost much detail, and is seldom a real key.
    most = max(map(len, found))
    found = [g for g in found if len(g) >= min(most, MANY) or search.has_birth_date(g)]
    kept: list[Grouping] = []
    for groups in sorted(found, key=lambda each: not search.is_surely_key(each)):
        alike = (each for each in kept if groups.key[0] in each.constants())
        if not any(len(groups) > SAME_GROUPING * len(each) for each in alike):
            kept.append(groups)
    # The held-out split follows the first key, which should hold whole groups of the others.
    first = max(kept, key=len)
    for groups in sorted(kept, key=len, reverse=True):
        first = groups if groups.key[0] in first.constants() else first
    yield first
    yield from (each for each in kept if each is not first)


def find_people(
    table: list[Cells], kinds: Sequence[str], stated: str | int | None
) -> tuple[PersonColumns, list[int]]:
    """Find the columns that say which person each row belongs to.

    Args:
        table: The table's columns.
        kinds: The kind of each column.
        stated: The name of the person's column, "none" if there is none, or None to search.

    Returns:
        The columns that identify people, and the indices of the key columns, whose values samples
            replace with new identifiers.
    """
    if stated == "none" or not len(table[0].sheet):
        return PersonColumns(), []
    search, names = _PersonSearch(table, kinds), [tidy(cells.name) for cells in table]
    if stated is None:
        found = search.candidates()
        keys = [*_distinct_groupings(search, found)] if found else []
        fresh = [each.key[0] for each in keys if search.is_surely_key(each)]
    else:
        place = choose({name: i for i, name in enumerate(names)}, tidy(stated), "`person`")
        found = keys = [search.by(place)]
        fresh = [place] * (kinds[place] in ("integer", *NAMED))
    traits = {place for each in keys for place in each.constants()}
    # Also replace a second key of the same people, such as a record number, and any finer key.
    finer = (each.key[0] for each in found if keys[0].key[0] in each.constants())
    twins = (p for p in traits if search.repeats.distinct[p] >= min(map(len, keys)) >= FEW)
    fresh += [place for place in {*finer, *twins} if search.looks_like_key(place)]
    named = [[names[place] for place in each.key] for each in keys]
    return PersonColumns(named, [names[place] for place in sorted(traits)]), sorted({*fresh})
