"""Parse `given`: values, ranges and sets for some columns, for all rows or row by row."""

import os
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from undiffuse.errors import InputError, choose
from undiffuse.files.columns.cells import Cells
from undiffuse.files.columns.clock import DAY
from undiffuse.files.columns.column import NAMED, UNSEEN
from undiffuse.files.columns.literals import read_literals
from undiffuse.files.columns.rows import read_rows
from undiffuse.files.tables.endings import is_table
from undiffuse.files.tables.formats import read_sheet
from undiffuse.files.tables.sheet import Sheet, tidy
from undiffuse.kinds.table.codec import TableCodec
from undiffuse.kinds.table.drawing.request import FREE, Choice, Request
from undiffuse.kinds.table.marginals.distributions import Discrete
from undiffuse.kinds.table.rules.lookup import Lookup
from undiffuse.settings import Reading

SIGN = r"(>=|<=|!=|>|<|=)"
HINT = ", a range as >=A or A..B, and a set as A|B"
MOST_CHOICES = 1000  # The most distinct ranges and sets.
Collections = list | tuple | set | frozenset | range | np.ndarray | pd.Series | pd.Index


@contextmanager
def _without_reading_advice() -> Iterator[None]:
    """Replace a reader's advice about settings, which sampling does not have, with other advice."""
    try:
        yield
    except InputError as error:
        cause, _, remedy = str(error).rpartition(": ")
        if not re.search(r"`(encoding|decimal|dates|delimiter|header|missing|key)\b", remedy):
            raise
        advice = "save the table of `given` alone, in UTF-8, with decimal points and ISO dates"
        raise InputError(f"{cause}: {advice}.") from error


class Given:
    """The conditions that `source` puts on a model's rows.

    Attributes:
        request: The conditions on wide rows: one for all rows, or one for each row of a table.
        sheet: The table of conditions, if `source` is one.
    """

    def __init__(self, codec: TableCodec, source: Any) -> None:
        self._codec, self._choices = codec, list[Choice]()
        shown = codec.ruleset.columns[: codec.ruleset.shown]
        self._columns = [replace(column, pooled=UNSEEN) for column in shown]
        self._places = {tidy(c.name): i for i, c in enumerate(shown) if c.zone_of is None}
        if isinstance(source, list | tuple) and len(source) == 1 and self._names_table(source[0]):
            source = source[0]
        with _without_reading_advice():
            self.sheet = read_sheet(source, Reading()) if self._names_table(source) else None
            self._narrow = Request.nothing(len(self.sheet) if self.sheet else 1, len(shown))
            if self.sheet:
                self._read_table(self.sheet)
        if source is not None and not self.sheet:
            for name, wanted in self._conditions(source):
                self._read_one(choose(self._places, tidy(name), "column in `given`"), wanted)
        self.request = self._widened()

    def _names_table(self, source: Any) -> bool:
        if isinstance(source, str) and re.search(SIGN, source) and not os.path.exists(source):
            return False
        return is_table(source)

    def _conditions(self, source: Any) -> Iterator[tuple[Any, Any]]:
        """Yield each column's name and its condition. The longest name that matches wins."""
        if isinstance(source, Mapping):
            yield from source.items()
            return
        for text in source if isinstance(source, list | tuple) else [source]:
            names = [*map(re.escape, sorted(self._places, key=len, reverse=True)), ".*?"]
            match = re.fullmatch(rf"\s*({'|'.join(names)})\s*{SIGN}(.*)", str(text), re.S)
            if not (match and isinstance(text, str)):
                raise InputError(
                    "`given` takes COLUMN=VALUE, a range such as age>=65, or one table alone, and "
                    f"{str(text)[:60]!r} is none of these."
                )
            name, sign, rest = match.groups()
            ordered = name in self._places and self._columns[self._places[name]].kind not in NAMED
            if ordered and sign == "=" and (second := rest[:1]) in ("<", ">", "="):
                meant = f"{name}{second.strip('=')}={rest[1:].lstrip('=')}"
                raise InputError(f"`given` {text} has an unknown operator: did you mean {meant}?")
            yield name, rest if sign == "=" else sign + rest

    def where(self, row: int) -> str:
        """Name a row of the table of conditions for a message, or return "" without a table."""
        return f", on {self.sheet.place(row)}," if self.sheet else ""

    def _describe_values(self, place: int) -> str:
        column, listed = self._columns[place], self._codec.value_list(place)
        if listed:
            more = " and more" * (len(listed.values) > 20)
            return ", ".join(column.texts(np.array(listed.values[:20]))) + more
        return " to ".join(column.texts(self._codec.extremes[:, place]))

    def _require_seen(self, place: int, values: np.ndarray, cells: Any, rows: Any) -> None:
        codec, column = self._codec, self._columns[place]
        low, high = codec.extremes[:, place]
        if codec.fewest > 1 and not codec.value_list(place):  # The rarest values lie past the ends.
            known = np.unique(codec.marginals[place].values)
            low, high = low - np.ptp(known[:2]), high + np.ptp(known[-2:])
        steps = (values - column.phase) / (column.step or np.inf)
        on_step = (np.abs(steps - steps.round()) < 1e-3) | np.isin(
            values, codec.peaks[place].values
        )
        seen = (low <= values) & (values <= high) & on_step
        if listed := codec.value_list(place):
            seen, on_step = listed.places(values) >= 0, on_step | True
        if not (seen := seen | (np.isnan(values) & (codec.gaps[place] > 0))).all():
            first = seen.argmin()
            step = f" in steps of {column.step:g}" * (
                not on_step[first] and cells[first] is not None
            )
            rare = f" What fewer than {codec.fewest} people share is not kept." * (codec.fewest > 1)
            raise InputError(
                f"`given` {column.name}={cells[first]}{self.where(rows[first])} is not in the "
                f"training data, which has {self._describe_values(place)}{step}.{rare}"
            )

    def _fix(self, place: int, sheet: Sheet, rows: np.ndarray) -> None:
        """Fix one column of `rows` to the sheet's cells, with any time zones that they name."""
        name = tidy(self._columns[place].name)
        places = [place, *(i for i, column in enumerate(self._columns) if column.zone_of == name)]
        read = read_rows(sheet, [self._columns[i] for i in places], Reading())
        cells = read.cells[0].series.to_numpy(object)
        for i, values in zip(places, read.arrays.T, strict=True):
            own = rows[(i == place) | ~np.isnan(values[rows])]
            self._require_seen(i, values[own], cells[own], own)
            self._narrow.values[own, i], self._narrow.fixed[own, i] = values[own], True

    def _is_choice(self, place: int, wanted: Any) -> bool:
        """Return whether a condition is a range or a set. A category such as <=50K is neither."""
        if not isinstance(wanted, str):
            levels = self._columns[place].level_dtype.startswith("interval")
            return isinstance(wanted, Collections) or (
                isinstance(wanted, pd.Interval) and not levels
            )
        if not re.search(r"^\s*(>|<|!=)|\||\S\s*\.\.\s*\S", wanted):
            return False
        return tidy(wanted) not in map(tidy, self._columns[place].categories)

    def _set(self, place: int, members: list[Any], text: str, row: int) -> Choice:
        if not members:
            raise InputError(f"`given` has an empty set for {self._columns[place].name!r}.")
        origin = f"`given` {text}{self.where(row)}"
        values = np.concatenate(
            [read_literals(self._columns[place], [m], origin, HINT) for m in members]
        )
        if self._codec.value_list(place):
            self._require_seen(place, values, members, [row] * len(members))
        present = np.unique(values[~np.isnan(values)]).tolist()
        return Choice(text, tuple(zip(present, present, strict=True)), bool(np.isnan(values).any()))

    def _range(
        self, place: int, ends: list[Any], closed: list[bool], text: str, row: int
    ) -> Choice:
        column, origin = self._columns[place], f"`given` {text}{self.where(row)}"
        if column.kind in NAMED and column.dtype != "ordered":
            raise InputError(
                f"{origin} is a range, and the column has {self._describe_values(place)}."
            )
        bounds = []
        for end, is_closed, far in zip(ends, closed, (-np.inf, np.inf), strict=True):
            value = (
                far if end is None or end == far else read_literals(column, [end], origin, HINT)[0]
            )
            if np.isnan(value) or (column.kind in NAMED and value == UNSEEN):
                raise InputError(f"{origin} has an end that is not a value of the column.")
            # A day without a time stands for all of it.
            whole_day = column.kind == "date" and isinstance(end, str) and ":" not in end
            if whole_day and column.step < DAY and is_closed == (far > 0):
                value += DAY - max(column.step, 1e-6)
            bounds.append(value if is_closed else np.nextafter(value, -far))
        return Choice(text, ((bounds[0], bounds[1]),) * int(bounds[0] <= bounds[1]))

    def _choice(self, place: int, wanted: Any, row: int) -> Choice:
        text = f"{self._columns[place].name}{'=' * (str(wanted)[:1] not in '<>!')}{wanted}"[:200]
        if isinstance(wanted, pd.Interval):
            ends, closed = [wanted.left, wanted.right], [wanted.closed_left, wanted.closed_right]
            return self._range(place, ends, closed, text, row)
        if not isinstance(wanted, str):
            return self._set(place, list(wanted), text, row)
        categories, members = {*map(tidy, self._columns[place].categories)}, wanted.split("|")
        sign = "" if tidy(members[0]) in categories else re.match(r"\s*([<>!]=|[<>]|)", wanted)[1]  # type: ignore[index]
        rest = wanted.strip()[len(sign) :].strip()
        if sign == "!=":
            excluded = self._set(
                place, [rest] if rest in categories else rest.split("|"), text, row
            )
            edges = [-np.inf, *(low for low, _ in excluded.intervals), np.inf]
            lows, highs = np.nextafter(edges[:-1], np.inf), np.nextafter(edges[1:], -np.inf)
            return Choice(text, tuple(zip(lows.clip(-1e300), highs.clip(max=1e300), strict=True)))
        if sign:
            ends = [rest, None] if ">" in sign else [None, rest]
            return self._range(place, ends, ["=" in sign or end is None for end in ends], text, row)
        if len(members) == 1 and self._columns[place].kind not in NAMED:
            return self._range(place, wanted.split("..", 1), [True, True], text, row)
        return self._set(place, members, text, row)

    def _limit(self, place: int, choice: Choice, rows: np.ndarray) -> None:
        """Limit one column of `rows` to a choice. A choice that admits no value is refused."""
        codec, column = self._codec, self._columns[place]
        (low, high), own = codec.extremes[:, place], codec.marginals[place]
        possible = any(a <= high and low <= b for a, b in choice.on_steps(column))
        if isinstance(own, Discrete):
            possible = bool(choice.admits(np.array(own.values)).any())
        if not (possible or (choice.missing and codec.gaps[place])):
            raise InputError(
                f"`given` {choice.text}{self.where(rows[0])} leaves no value of the training "
                f"data, which has {self._describe_values(place)}."
            )
        if len(self._choices) >= MOST_CHOICES:
            raise InputError(
                f"`given` has too many ranges and sets: the limit is {MOST_CHOICES:,}."
            )
        self._narrow.chosen[rows, place] = len(self._choices)
        self._choices.append(choice)

    def _read_one(self, place: int, wanted: Any) -> None:
        """Apply one condition.

        A later value replaces an earlier one, and ranges and sets intersect.
        """
        column, request, rows = self._columns[place], self._narrow, np.zeros(1, int)
        if self._is_choice(place, wanted):
            choice, earlier = self._choice(place, wanted, 0), request.chosen[0, place]
            self._limit(place, choice if earlier == FREE else self._choices[earlier] & choice, rows)
        else:
            read_literals(column, [wanted], f"`given` {column.name}={wanted}", HINT)
            self._fix(place, Sheet(pd.DataFrame({column.name: [wanted]}), "`given`"), rows)
        if request.fixed[0, place] and (index := request.chosen[0, place]) != FREE:
            if not self._choices[index].admits(request.values[:, place])[0]:
                raise InputError(
                    f"`given` fixes {column.name!r} outside {self._choices[index].text}."
                )
            request.chosen[0, place] = FREE

    def _read_table(self, sheet: Sheet) -> None:
        """Apply a table of conditions, in which an empty cell asks for nothing."""
        unlearned = {tidy(column.name) for column in self._codec.columns} - set(self._places)
        for number, name in enumerate(sheet.cells.columns):
            if tidy(name) in unlearned:
                warnings.warn(
                    f"`given` has {name!r}, which is not learned: it is not used.", stacklevel=2
                )
                continue
            place = choose(self._places, tidy(name), "column in `given`")
            cells = Cells(sheet, number, Reading())
            plain = (cells.texts != "").to_numpy(bool, copy=True)
            if not self._codec.gaps[place]:  # Then NA can only mean that nothing is asked.
                categories = [*map(tidy, self._columns[place].categories)]
                plain &= ~cells.markers | cells.texts.isin(categories).to_numpy(bool)
            for index, cell in enumerate(cells.distinct.tolist() if not cells.native else ()):
                if self._is_choice(place, cell):
                    rows, plain[index] = np.flatnonzero(cells.codes == index), False
                    self._limit(place, self._choice(place, cell, rows[0]), rows)
            if (stated := np.append(plain, False)[cells.codes]).any():
                own = replace(sheet, cells=cells.series.where(stated).to_frame(name), levels=0)
                self._fix(place, own, np.flatnonzero(stated))

    def _widened(self) -> Request:
        """Extend the request to wide rows, and refuse fixed cells that alone break a rule."""
        rules, narrow = self._codec.ruleset, self._narrow
        for rule in rules.rules:
            broken = rule.broken(narrow.values) & narrow.fixed[:, rule.places].all(1)
            if broken.any():
                raise InputError(
                    f"`given`{self.where(broken.argmax())} breaks the rule {rule.text!r}."
                )
            if isinstance(rule, Lookup):
                keyed = ~np.isnan(narrow.values[:, rule.places[1:]]).any(1)
                if (unseen := keyed & np.isnan(rule.derived(narrow.values))).any() and rule.part:
                    raise InputError(
                        f"`given`{self.where(unseen.argmax())} has a {rule.part} that the training "
                        f"data lacks, and {rule.text}."
                    )
        wide = Request.of(rules.widened(narrow.values), rules.widened_mask(narrow.fixed))
        wide.chosen[:, : rules.shown] = narrow.chosen
        return replace(wide, choices=self._choices)
