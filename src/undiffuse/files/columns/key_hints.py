"""Guess from one column's name and values whether it holds a key, a person or a thing."""

import re

import numpy as np
import pandas as pd
import scipy

from undiffuse.files.columns.inference import AMOUNT_NAME, ID_NAME, TIME_NAME
from undiffuse.files.columns.personal import PEOPLE, THING, plain_words

MAJORITY = 0.8  # A column has a pattern if this share of its distinct values does. It is heuristic.
PERSON = re.compile(rf"\b(({PEOPLE}|subject|household|account) ?(id|no|nr|number|key|code)?|mrn)$")
BIRTH = re.compile(r"birth|\b(dob|born)\b")
GOODS = re.compile(r"\b(sku|stock|upc|ean|isbn|merchant|route|flight)")
PLACE_OR_TIME = re.compile(
    r"\b(zip\d?|zipcode|plz|cep|fips|postal|post ?code|postleitzahl|time|period|quarter|wave)\b"
)


def meaning(name: object) -> str:
    """Guess from a column's name what it holds: person, birth, sex, thing, key, value or ""."""
    words = plain_words(str(name))
    guesses = {
        "person": PERSON.search(words),
        "birth": BIRTH.search(words),
        "sex": words in ("sex", "gender"),
        "thing": THING.search(words) or GOODS.search(words),
        "key": ID_NAME.search(str(name)),
        "value": PLACE_OR_TIME.search(words)
        or TIME_NAME.search(words)
        or AMOUNT_NAME.search(words),
    }
    return next((guess for guess, match in guesses.items() if match), "")


def are_long_numbers(values: np.ndarray, digits: int) -> bool:
    """Return whether distinct integers are mostly unrounded and of one length, `digits` or more."""
    lengths = np.bincount(np.log10(values.clip(1)).astype(int) + 1, minlength=digits + 1)
    alike, rounded = (
        lengths[digits:].max() > MAJORITY * len(values),
        (values % 100 == 0).mean() > 0.2,
    )
    return bool(values.min() >= 0 and alike and not rounded)


def are_uniform(values: np.ndarray) -> bool:
    """Return whether distinct numbers are uniform, like random keys and unlike measurements."""
    return bool(scipy.stats.kstest(values, "uniform", (values.min(), np.ptp(values))).pvalue > 0.01)


def are_codes(texts: pd.Series) -> bool:
    """Return whether distinct texts are mostly words with digits, such as `C17` or `a3f9-02`."""
    return bool(texts.str.fullmatch(r"\S*\d\S*").mean() > MAJORITY)


def are_numbered(texts: pd.Series) -> bool:
    """Return whether distinct texts are mostly hashes, or a prefix and digits, as in `P0042`."""
    shapes = texts.str.replace(r"\d", "9", regex=True)
    shapes = shapes.mask(
        texts.str.fullmatch(r"[0-9a-fA-F-]{8,}"), "999" + texts.str.len().astype(str)
    )
    usual = shapes.mode()[0]
    return bool((shapes == usual).mean() > MAJORITY and "999" in usual and " " not in usual)
