"""Infer the kind of a column from its values, and from its name where those leave a doubt."""

import re

import numpy as np
import pandas as pd

from undiffuse.files.columns.cells import Cells
from undiffuse.files.columns.column import FORMS
from undiffuse.files.columns.forms import SEVERAL, Parsed
from undiffuse.files.columns.numerals import NumberForm
from undiffuse.files.columns.personal import is_personal

MOST_CATEGORIES = 10_000  # The limit for one column.
_THINGS = "user|customer|cust|client|patient|order|invoice|serial|account|member|employee|ticket"
# Column names that say "identifier". All but the last alternative ignore case.
ID_NAME = re.compile(
    rf"(?i:(^|[\W_])(({_THINGS})?id|uuid|guid)\.?$"  # shop_id
    r"|^id[\W_]"  # id_shop
    rf"|({_THINGS})[\W_]?(number|key|nr|no)\.?$)"
    r"|[a-z]I[Dd]$"  # shopId, but not "paid".
)
# Column names that may also name a measurement (NO is a gas), and those of a saved index.
VAGUE_ID_NAME = re.compile(r"(^|[\W_])(key|nr|no)\.?$|^$|^index$|^unnamed", re.I)
# Column names that suggest phone, account or identity numbers.
CONTACT_NAME = re.compile(
    r"phone|\btel\b|mobile|ssn|iban|passport|(account|card)([\W_]?(num|$))", re.I
)
# Column names of a count of time, which is data even where it runs 1, 2, 3.
TIME_NAME = re.compile(r"(?<![a-z])(year|month|week|day|hour|age)s?(?![a-z])", re.I)
CODE_NAME = re.compile(r"(^|[\W_])(zip\d?|plz|cep|fips|postal)($|[\W_])|code$|postleitzahl", re.I)
_AMOUNTS = "income|salary|salaries|wage|earning|price|amount|cost|revenue|sale|balance|population"
# Column names that say "quantity": net_income and SalePrice, but not sewage or cost_centre.
AMOUNT_NAME = re.compile(
    rf"((?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:({_AMOUNTS})s?)(?![a-z])"
    r"(?![\W_]?(?i:cent(er|re)|class|grade|group|id|type))"
)
ADDRESS = r"[^@\s]+@[^@\s]+\.\w+|https?://\S+|\d{1,3}(\.\d{1,3}){3}"  # E-mail, a URL or an IP.
# A column named like an identifier is one if it has more distinct values than this. Fewer may be
# shops or regions.
MANY_IDENTIFIERS = 50


def _uniqueness(cells: Cells) -> float:
    """Return distinct values divided by rows, ignoring missing ones. Under 20 rows, return 0."""
    counts = cells.counts[~cells.markers]
    return len(counts) / counts.sum() if counts.sum() >= 20 else 0.0


def ordered_kind(cells: Cells) -> str | None:
    """Return "date", "duration" or "number" if nearly all cells parse as that, and else None.

    A few invalid cells are allowed, so that they are reported and not learned as categories.
    """
    if isinstance(cells.series.dtype, pd.CategoricalDtype | pd.IntervalDtype):
        return None
    if cells.native in ("date", "duration"):
        return cells.native
    parsed = NumberForm.suggested(cells)
    if parsed and (cells.native or not parsed.invalid.any()):
        numbers = parsed.values[parsed.valid]
        digits = numbers.min() > 1e5 and not (numbers % 1).any()
        return "date" if digits and FORMS["date"].suggested(cells) else "number"
    if cells.native:
        return cells.native
    with_invalid, present_rows = None, cells.counts[~cells.markers].sum()
    for kind in ("date", "duration", "number"):
        if not (parsed := FORMS[kind].suggested(cells)):
            continue
        invalid_rows = cells.counts[parsed.invalid].sum()
        if not invalid_rows:
            return kind
        if any(getattr(option, "mixed", False) for option in FORMS[kind].options(cells)):
            continue
        # Invalid cells among many values look like errors if they are rare or all alike.
        few_invalid = invalid_rows < 0.2 * present_rows or parsed.invalid.sum() <= 2
        if few_invalid and parsed.valid.sum() > SEVERAL:
            with_invalid = with_invalid or kind
    return with_invalid


def _are_versions(cells: Cells, parsed: Parsed) -> bool:
    """Return whether decimals count like versions, as 1.9, 1.10, 1.11 do.

    Some fractions then end in 0, and none has a leading 0.
    """
    if cells.native or parsed.invalid.any() or parsed.valid.sum() > MOST_CATEGORIES:
        return False
    texts = cells.texts[parsed.valid]
    if not texts.str.fullmatch(r"[0-9]+(?:\.(?:0|[1-9][0-9]*))?").all():
        return False
    ten, short = texts[texts.str.contains(r"\.[0-9]+0$")], texts[texts.str.contains(r"\.[0-9]$")]
    # Among many values, a few with a second decimal are typos, as 21.50 beside 21.5 is.
    longer = texts.str.contains(r"\.[0-9]{2}").sum()
    if len(texts) > SEVERAL and longer <= 0.1 * len(texts):
        return False
    twins = ten.str.rstrip("0").isin(short).any()
    return bool(twins or (len(ten) and len(short) and 0 < _uniqueness(cells) < 0.5))


def _are_codes(cells: Cells, parsed: Parsed, values: np.ndarray) -> bool:
    """Return whether integers are codes, such as postcodes, with no values in between."""
    if len(values) > MOST_CATEGORIES or values.min() < 0 or getattr(parsed, "unit", ""):
        return False
    if NumberForm.fit(cells, parsed, parsed.valid).width and _uniqueness(cells) < 0.5:
        return True
    if CODE_NAME.search(str(cells.name)) and np.median(values) >= 1000:
        return True
    if AMOUNT_NAME.search(str(cells.name)):
        return False
    if len(values) <= SEVERAL or not 10_000 <= values.min() <= values.max() <= 99_999:
        return False
    # An amount that repeats is a round one, or has close neighbours.
    repeated = (cells.counts[parsed.valid] > 1).mean() > 0.3
    sparse = len(values) < 0.1 * np.ptp(np.quantile(values, [0.25, 0.75]))
    rounded = np.isin(values % 10, (0, 5, 9)).mean() > 0.7
    return bool(repeated and sparse and not rounded)


def _integer_kind(cells: Cells, parsed: Parsed, named: bool) -> str:
    """Infer the kind of a column of integers. `named` says that its name suggests an identifier."""
    values, uniqueness = parsed.values[parsed.valid], _uniqueness(cells)
    unit = getattr(parsed, "unit", "")
    if named and (not unit or unit.isalpha()):
        return "identifier"
    if parsed.invalid.any():
        # Nearly unique codes, of which several are not numbers: 1001, 1002, A1003.
        mixed_codes = uniqueness > 0.8 and parsed.invalid.sum() > 2 and not unit
        return "identifier" if mixed_codes else "integer"
    # A counter is unique and nearly consecutive, and is no plausible year or other count of time.
    consecutive = uniqueness == 1 and np.ptp(values) < 1.2 * len(values)
    counter = consecutive and not (1700 < values.min() < 2100 or TIME_NAME.search(str(cells.name)))
    # Phone and account numbers have seven digits or more.
    contact = values.min() > 1e6 and CONTACT_NAME.search(str(cells.name))
    if (counter or contact) and not unit:
        return "identifier"
    return "category" if _are_codes(cells, parsed, values) else "integer"


def _string_kind(cells: Cells, named: bool) -> str:
    """Return the kind of a column of strings, judged by the first 1,000 distinct ones."""
    texts = cells.texts[~cells.markers][:1000]
    if isinstance(cells.distinct.dtype, pd.IntervalDtype) or not len(texts):
        return "category"
    occurs_once = cells.counts[~cells.markers][:1000] == 1
    varied = len(texts) > 15  # Fewer distinct strings are most likely categories.
    uniqueness = _uniqueness(cells) if varied else 0.0

    mostly_addresses = texts.str.fullmatch(ADDRESS).mean() > 0.5
    if mostly_addresses and (varied or occurs_once.mean() > 0.5):
        return "identifier"
    # A sentence has six words, or 12 characters of Chinese or Japanese, which have no spaces.
    word_counts = texts.str.split().str.len()
    is_sentence = (word_counts >= 6) | texts.str.contains("[\u3000-\u9fff].{11}")
    # Free text has many sentences that occur once, or is mostly sentences and fairly diverse.
    many_unique_sentences = (is_sentence & occurs_once).sum() > max(2, 0.3 * len(texts))
    if many_unique_sentences or (uniqueness > 0.1 and is_sentence.mean() > 0.5):
        return "text"
    # Phone and account numbers have more than six digits.
    contact = varied and CONTACT_NAME.search(str(cells.name)) and texts.str.count(r"\d").mean() > 6
    if named or contact:
        return "identifier"
    # Mostly unique phrases are free text, and nearly unique single words are identifiers.
    phrases = word_counts.mean() > 1.5
    if uniqueness > (0.6 if phrases else 0.8):
        return "text" if phrases else "identifier"
    return "identifier" if is_personal(cells) else "category"


def _named_as_identifier(cells: Cells) -> bool:
    """Return whether a column's name marks it as an identifier.

    The name counts only with many or diverse values, and a vague name only with unique values.
    """
    distinct, uniqueness, name = (~cells.markers).sum(), _uniqueness(cells), str(cells.name)
    varied = distinct > MANY_IDENTIFIERS or (distinct > 15 and uniqueness > 0.2)
    vague = uniqueness > 0.98 and VAGUE_ID_NAME.search(name)
    return bool(varied and (vague or ID_NAME.search(name)))


def infer_kind(cells: Cells, others: list[Cells]) -> str:
    """Infer a column's kind, one of `KINDS`. "category" stands for all of `NAMED`."""
    named, kind = _named_as_identifier(cells), ordered_kind(cells)
    if kind == "number":
        parsed = NumberForm.choose(cells, others)
        values = parsed.values[parsed.valid]
        if _are_versions(cells, parsed):
            return "category"
        # Beyond 15 digits, a float may be whole only for lack of precision.
        if len(values) and (values == values.round()).all() and np.abs(values).max() < 1e15:
            return _integer_kind(cells, parsed, named)
    return kind or _string_kind(cells, named)
