"""Parse and format numbers with thousands separators, units and decimal commas."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from undiffuse.files.columns.cells import Cells
from undiffuse.files.columns.forms import Form, Parsed, commonest
from undiffuse.files.columns.units import Affixes, is_measure, is_symbolic

MOST_DECIMALS = 8  # A column with more decimals counts as continuous.
_SPACES = " \u00a0\u202f'\u2019"  # The spaces and apostrophes that may separate thousands.
_OTHER_MARK = {".": ",", ",": "."}
_INDIAN = "[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"  # 14,16,920
_DASH = "^([^-0-9]*)[-\u2013\u2014]([^-0-9]*)$"  # An accountant's zero: $ -
MOST_EXAMINED = 200  # About the most cells from which a column's notation is learned.


def _digits(mark: str) -> str:
    """Return the regular expression for a number with this decimal mark, without sign or unit."""
    grouped = f"[1-9][0-9]{{0,2}}(?:[{_SPACES}{_OTHER_MARK[mark]}][0-9]{{3}})+"
    # Plain digits may number up to 15, which a float holds exactly.
    whole = f"(?:{grouped}|{_INDIAN + '|' if mark == '.' else ''}[0-9]{{1,15}})"
    # 12, 12., 12.5 or .5, with an optional exponent.
    return f"(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]{{1,3}})?"


def _pattern(mark: str) -> str:
    """Return a regular expression with three groups: prefix, digits and suffix. Rs.500 is 500."""
    before, after = r"[^0-9]*[A-Za-z]\.|[^0-9]*[^0-9.,]|", "[^0-9]*(?:m[23]|[A-Za-z]/100 ?[a-z]+)?"
    return f"^({before})({_digits(mark)})({after})$"


def _split(texts: pd.Series, mark: str) -> tuple[pd.Series, pd.Series]:
    """Split each text that holds one number into its digits, and the text with a # for them."""
    plain = texts.str.fullmatch(_digits(mark)).to_numpy(bool)
    if plain.all():
        return texts, pd.Series("#", texts.index, dtype=str)
    rest, pattern = texts[~plain].str.replace(_DASH, r"\1 0\2", regex=True), _pattern(mark)
    rest = rest[rest.str.fullmatch(pattern).to_numpy(bool)]
    digits = pd.concat([texts[plain], rest.str.replace(pattern, r"\2", regex=True)])
    shapes = rest.str.replace(pattern, r"\1#\3", regex=True)
    return digits, shapes.reindex(digits.index, fill_value="#")


def resolution(values: np.ndarray) -> tuple[int | None, float]:
    """Return how many decimals the values need, and the largest step that divides them all.

    Continuous values give (None, 0.0).
    """
    largest = float(np.abs(values).max(initial=0))
    for decimals in range(MOST_DECIMALS + 1):
        scale = 10**decimals
        # Beyond this the dtype is too coarse to tell: any value would pass for a rounded one.
        limit = 2**21 if values.dtype == np.float32 and decimals else 2**52
        if largest * scale > limit:
            break
        scaled = np.round(values.astype(float) * scale)
        if np.array_equal((scaled / scale).astype(values.dtype), values):
            divisor = max(1, int(np.gcd.reduce(scaled.astype(np.int64))))
            return decimals, divisor / scale
    return None, 0.0


@dataclass(frozen=True)
class ParsedNumbers(Parsed):
    """A column's distinct cells, parsed as numbers.

    `unit` is the column's unit, and a cell with any other is invalid. `mixed` says that this unit
    and another both have letters, as in 833 MB and 4 GB, or 9A and 34B.
    """

    unit: str = ""
    mixed: bool = False


def _unit(affixes: list[Affixes | None], rows: np.ndarray) -> str:
    """Return the commonest unit. A symbol wins against no unit, since cells may leave it out."""
    tally: Counter[str] = Counter()
    for each, count in zip(affixes, rows, strict=True):
        if each:
            tally[each.unit] += count
    if any(map(is_symbolic, tally)):
        del tally[""]
    return max(tally, key=tally.__getitem__, default="")


def _parse_texts(cells: Cells, mark: str) -> ParsedNumbers:
    """Parse cells with the decimal mark `mark`.

    As in accounting, (5) and 5- are -5. Units are dropped, so 5% is 5.
    """
    digits, shapes = _split(cells.texts[~cells.markers], mark)
    codes, distinct_shapes = pd.factorize(shapes)
    affixes, counts = [*map(Affixes.of, distinct_shapes)], cells.counts[digits.index]
    rows = np.bincount(codes, counts, len(affixes)).astype(int)
    unit = _unit(affixes, rows)
    signs = np.array([(-1 if each.negative else 1) if each else np.nan for each in affixes])
    bare = digits.str.replace(f"[^-+0-9eE{mark}]", "", regex=True).str.replace(",", ".")
    found = signs[codes] * bare.astype(float).to_numpy()

    has_unit = np.array([bool(each and each.unit == unit) for each in affixes], bool)
    has_none = np.array([bool(each and not each.unit) for each in affixes], bool)[codes]
    gaps = cells.equal_to_declared(found)
    fits = has_unit[codes] | (has_none & (is_symbolic(unit) | (found == 0)))
    values = np.full(len(cells.distinct), np.nan)
    values[digits.index] = np.where(fits & ~gaps, found, np.nan)

    usual = affixes[np.argmax(rows * has_unit)] if has_unit.any() else None
    evident = bool(usual and is_measure(usual, digits[fits], found[fits], counts[fits].sum()))
    present = np.unique(codes[~gaps])
    units = {each.unit for code in present if (each := affixes[code])}
    lettered = {each for each in units if any(map(str.isalpha, each))}
    mixed = unit in lettered and len(lettered) > 1
    parsed = ParsedNumbers.of(
        cells, values, convention=mark, evident=evident, unit=unit, mixed=mixed
    )
    parsed.invalid[digits.index[gaps]] = False
    return parsed


@dataclass(frozen=True)
class NumberForm(Form):
    """The format of a column's numbers.

    Attributes:
        decimals: The number of decimals, or None for full precision.
        fixed: Whether trailing zeros are kept.
        width: The width to which the integer part is padded with zeros.
        prefix: The unit before the digits.
        suffix: The unit after the digits.
        mark: The decimal mark.
        thousands: The separator between groups of digits.
        indian: Whether all groups but the last have two digits, as in 14,16,920.
        negative: The position of a negative number's signs, written as in `Affixes`.
    """

    what = "a finite number"
    keywords = '`decimal=","` or `decimal="."`'

    decimals: int | None = None
    fixed: bool = False
    width: int = 0
    prefix: str = ""
    suffix: str = ""
    mark: str = "."
    thousands: str = ""
    indian: bool = False
    negative: str = "-p0s"

    @classmethod
    def parse(cls, cells: Cells) -> list[Parsed]:
        if cells.native == "number":
            finite = np.isfinite(cells.stored) & ~cells.declared
            decimals, _ = resolution(cells.stored[finite])
            values = cells.stored.astype(float)
            if decimals is not None:  # This turns float32's 0.1 into float64's.
                values[finite] = values[finite].round(decimals)
            return [ParsedNumbers.of(cells, values, convention=".")]
        marks = cells.reading.decimal or ".,"
        if cells.texts.str.contains("[.,]").any():
            return [_parse_texts(cells, mark) for mark in marks]
        parsed = _parse_texts(cells, ".")  # One parse serves both decimal marks.
        return [replace(parsed, convention=mark) for mark in marks]

    @classmethod
    def _usual_convention(cls, cells: Cells, ambiguous: np.ndarray) -> str | None:
        """Return ".", unless the delimiter or the `ambiguous` cells make a decimal comma likely."""
        delimiter = cells.sheet.dialect.delimiter if cells.sheet.dialect else ","
        # A file with decimal commas has another delimiter, most often a semicolon.
        if delimiter == "," or not ambiguous.any():
            return "."
        if delimiter == ";" or cells.texts[ambiguous].str.contains(",").any():
            return None
        return "."

    @classmethod
    def fit(cls, cells: Cells, parsed: Parsed, chosen: np.ndarray) -> Self:
        decimals, _ = resolution(parsed.values[chosen])
        if cells.native:
            return cls(decimals)
        mark, texts = parsed.convention, cells.texts[chosen]
        # An even sample shows what is usual, and the extremes show signs, padding and marks.
        order = parsed.values[chosen].argsort()
        picks = np.concatenate([order[:: 1 + len(order) // MOST_EXAMINED], order[:20], order[-20:]])
        texts = texts.iloc[np.unique(picks)]
        digits, shapes = _split(texts[texts.str.contains("[0-9]")], mark)
        affixes = [each for each in map(Affixes.of, shapes) if each]
        prefix, suffix = commonest((each[:2] for each in affixes), ("", ""))
        parts = [re.split("[eE]", text)[0].partition(mark) for text in digits]
        shown = {len(fraction) for _, _, fraction in parts}
        fixed = len(shown) == 1 and decimals is not None and max(shown) >= decimals
        wholes = [whole for whole, _, _ in parts]
        return cls(
            decimals=max(shown) if fixed else decimals,
            fixed=fixed,
            width=max((len(whole) for whole in wholes if re.match("0.", whole)), default=0),
            prefix=prefix,
            suffix=suffix,
            mark=mark,
            thousands=commonest(whole[-4].strip("0123456789") for whole in wholes if whole[3:]),
            indian=any(re.fullmatch(_INDIAN, whole) for whole in wholes),
            negative=commonest((each.negative for each in affixes if each.negative), cls.negative),
        )

    def with_mark(self, mark: str) -> Self:
        """Return a copy with another decimal mark.

        A thousands separator that clashes is swapped.
        """
        thousands = _OTHER_MARK[mark] if self.thousands == mark else self.thousands
        return replace(self, mark=mark, thousands=thousands)

    def read(self, cells: Cells, others: Iterable[Cells]) -> tuple[np.ndarray, Self]:
        # Only a column that is written with decimal commas in any file keeps that mark.
        own = [each for each in self.options(cells) if each.convention == self.mark == ","]
        parsed: Any = own[0] if own else self.choose(cells, others)
        self.refuse_invalid(cells, parsed.invalid)
        unit = Affixes(self.prefix, self.suffix).unit
        if parsed.unit not in ("", unit) and (unit or not parsed.evident):
            self.refuse_invalid(cells, parsed.valid, f"a number in {unit}" if unit else "")
        form = self.with_mark(parsed.convention)
        if parsed.valid.any():
            found = self.fit(cells, parsed, parsed.valid)
            large = (np.abs(parsed.values) >= 1000).any()
            thousands = found.thousands if large else form.thousands
            form = replace(form, prefix=found.prefix, suffix=found.suffix, thousands=thousands)
        return parsed.values, form

    @property
    def annotated(self) -> bool:
        return bool(self.prefix or self.suffix)

    def grid(self, values: np.ndarray) -> tuple[float, float]:
        return resolution(values)[1], 0.0

    def objects(self, values: np.ndarray) -> pd.Series | None:
        return None if self.width else pd.Series(values)

    def render(self, values: np.ndarray) -> list[str]:
        groups = re.compile(rf"(?<=\d)(?=(\d{{{2 if self.indian else 3}}})*\d{{3}}$)")
        parts = {"p": self.prefix, "s": self.suffix}
        negative = ["".join(parts.get(c, c) for c in side) for side in self.negative.split("0")]

        def text(value: float) -> str:
            magnitude = abs(value)
            digits = repr(magnitude) if self.decimals is None else f"{magnitude:.{self.decimals}f}"
            if self.decimals and not self.fixed:
                digits = digits.rstrip("0").rstrip(".")
            whole, point, fraction = digits.partition(".")
            digits = whole.zfill(self.width)
            if self.thousands:
                digits = groups.sub(self.thousands, digits)
            if point:
                digits += self.mark + fraction
            return digits.join(negative if value < 0 else (self.prefix, self.suffix))

        return [text(value) for value in values.tolist()]
