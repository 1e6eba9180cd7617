"""Parse the text around a number's digits: its sign, and a unit or a currency."""

from __future__ import annotations

import re
import unicodedata
from typing import NamedTuple

import numpy as np
import pandas as pd

from undiffuse.files.columns.forms import SEVERAL

MINUS = "\u2212"  # The typographic minus sign.
# Sign, prefix, sign, a # for the digits, bracket, suffix, sign.
_SHAPE = re.compile(r"([-+(]?)([^-+()#]*)([-+(]?)#(\)?)([^()]*?)([-)]?)")
# A currency in letters, as it stands before an amount.
_CURRENCY = re.compile(r"[A-Z]{2,3}\s+|(R|RM|Rp|S/|(?i:rs|kr|fr|ksh|zł|chf|eur|gbp|usd))\.?\s*")


def _is_symbol(character: str) -> bool:
    return character in "%‰°℃℉" or unicodedata.category(character) == "Sc"


def _is_unit(text: str) -> bool:
    """Return whether a text looks like a unit, such as km/h, m², Rs. or sq ft."""
    core = re.sub(r"[\s./²³\d]", "", text)
    return bool(core) and all(each.isalpha() or _is_symbol(each) for each in core)


class Affixes(NamedTuple):
    """The text before and after a number's digits.

    `negative` is a template for negative numbers, such as "-p0s" or "(p0s)", in which p stands for
    the prefix, 0 for the digits and s for the suffix. It is empty for a positive number.
    """

    prefix: str = ""
    suffix: str = ""
    negative: str = ""

    @staticmethod
    def of(shape: str) -> Affixes | None:
        """Parse a text whose digits are replaced by #. Return None if it is not a number."""
        match = _SHAPE.fullmatch(shape.replace(MINUS, "-"))
        if not match:
            return None
        before, prefix, inner, bracket, suffix, after = match.groups()
        signs = before + inner + bracket + after
        if signs not in ("", "+", "-", "()") or not all(
            map(_is_unit, filter(None, match.group(2, 5)))
        ):
            return None
        negative = f"{before}p{inner}0{bracket}s{after}" if signs in ("-", "()") else ""
        return Affixes(prefix, suffix, negative)

    @property
    def unit(self) -> str:
        """The unit in a normal form, which is equal for $5 and 5 $, and for 1 day and 2 days."""
        unit = "".join((self.prefix + self.suffix).split())
        return unit.removesuffix("s") if len(unit) > 3 else unit


def is_symbolic(unit: str) -> bool:
    """Return whether a unit is a symbol, such as $, R$, % or °C.

    No code looks like that, and some cells may leave it out.
    """
    return any(map(_is_symbol, unit)) and sum(map(str.isalpha, unit)) <= 2


def is_measure(affixes: Affixes, digits: pd.Series, values: np.ndarray, rows: int) -> bool:
    """Return whether the affixes are a unit, as in 12 kg or CHF 7.50, and not a code like C0012.

    `digits` and `values` belong to the distinct cells, and `rows` counts the rows that hold them.
    """
    if not affixes.unit or is_symbolic(affixes.unit):
        return True
    prefix, suffix = affixes.prefix, affixes.suffix
    if digits.str.match("0[0-9]").any() or len(prefix.strip()) > 4:
        return False
    if sum(word[0].isupper() for word in suffix.split()) > 1:  # 315 Main St
        return False
    marked = not digits.str.isdigit().all()  # With decimals or thousands marks.
    unique_amounts = marked and len(values) > 0.8 * rows
    if len(values) <= SEVERAL and not unique_amounts:
        return False
    spaced = prefix[-1:].isspace() or suffix[:1].isspace() or prefix.endswith(".")
    lengths = digits.str.len()
    one_width = lengths.nunique() == 1
    if not prefix or is_symbolic(prefix):
        serial = one_width and lengths.max() > 3 and suffix.isupper()  # 10023A
        return bool(marked or spaced or not serial)
    if not (unique_amounts or _CURRENCY.fullmatch(prefix)):  # E11.65, Room 109
        return False
    if marked:  # Without a space, only cents or thousands tell RM12.50 from v1.2.
        return bool(spaced or digits.str.contains("[^0-9][0-9]{2,3}$").mean() > 0.8)
    # Whole numbers after a word are names if they have one width, or fill their range: Lot 12.
    return bool(spaced and not one_width and len(values) < 0.5 * np.ptp(values))
