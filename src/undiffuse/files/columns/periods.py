"""Parse the date fields that strptime lacks: %q for a quarter, `EPOCH` and `SERIAL`.

The value of a period is its first moment. An ISO week, %G and %V, starts on its Monday.
"""

import re

import numpy as np
import pandas as pd

from undiffuse.files.columns import clock

EPOCH = "%s"  # Seconds since 1970, or with 3, 6 or 9 more digits their fractions.
SERIAL, SERIAL_OF_1970 = "%K", 25569  # A spreadsheet's day number, with a fraction.
_DIGITS = {"%Y": r"\d{4}", "%G": r"\d{4}", "%q": "[1-4]", "%V": r"\d\d?", "%u": "[1-7]"}
_DIGITS |= {"%y": r"\d\d", "%j": r"\d{3}"}
_COUNT = r"^(-?[0-9]{1,19})(?:\.0+)?$"
_QUARTER, _WEEK = "(?i:q|(?:qtr|quarter) ?)", "(?i:w|(?:wk|week) ?)"
_PART = r"[-/ :._]{0,2}"
# The formats of periods. Each group of a match is literal text, in the order of the pattern.
_SPELLINGS = {
    rf"\d{{4}}({_PART}{_QUARTER})[1-4]": "%Y{}%q",
    rf"({_QUARTER})[1-4]({_PART})\d{{4}}": "{}%q{}%Y",
    rf"[1-4]([Qq]{_PART})\d{{4}}": "%q{}%Y",
    r"([Qq])[1-4]([-/ ']{1,2})\d\d": "{}%q{}%y",
    rf"\d{{4}}({_PART}{_WEEK})\d\d?": "%G{}%V",
    r"\d{4}(-W)\d\d(-)[1-7]": "%G{}%V{}%u",
    rf"({_WEEK})\d\d?([-/ ]|, )\d{{4}}": "{}%V{}%G",
    rf"\d{{4}}({_PART}[Mm])\d\d?": "%Y{}%m",
}


def is_period(pattern: str) -> bool:
    """Return whether a pattern is one that `seconds` reads."""
    return bool(re.search("%[qVjsK]", pattern))


def pattern_of(text: str) -> str | None:
    """Find the pattern of a period such as 1998 Q1, 1991-W06 or 2007M04."""
    matches = ((re.fullmatch(spelling, text), to) for spelling, to in _SPELLINGS.items())
    return next((pattern.format(*match.groups()) for match, pattern in matches if match), None)


def epoch_decimals(texts: pd.Series) -> int:
    """Count the digits of Unix times that are fractions of a second, judging by the longest."""
    digits = max(map(len, texts.str.extract("([0-9]+)")[0].dropna()), default=0)
    return int(np.clip((digits - 8) // 3 * 3, 0, 9))


def seconds(texts: pd.Series, pattern: str) -> np.ndarray:
    """Read each text as seconds since 1970, or as NaN if it names no period in that pattern."""
    if pattern == EPOCH:
        counts, unit = texts.str.extract(_COUNT)[0].fillna(""), 10 ** epoch_decimals(texts)
        return np.array([int(count) / unit if count else np.nan for count in counts])
    if pattern == SERIAL:
        days = texts.where(texts.str.fullmatch(r"[0-9]{5}([.,][0-9]+)?")).str.replace(",", ".")
        return ((days.to_numpy(float, na_value=np.nan) - SERIAL_OF_1970) * clock.DAY).round()
    spelling = re.sub("%(.)", lambda m: f"(?P<{m[1]}>{_DIGITS[m[0]]})", re.escape(pattern))
    fields = texts.str.extract(f"(?i)^{spelling}$")
    if "V" in fields:
        iso = fields["G"] + " " + fields["V"] + " " + fields.get("u", "1")
        stamps = pd.to_datetime(iso, format="%G %V %u", errors="coerce")
        exists = stamps.dt.isocalendar().week == fields["V"].astype(float)
        return clock.seconds(stamps.where(exists.fillna(False)))
    if "j" in fields:
        stamps = pd.to_datetime(fields["Y"] + fields["j"], format="%Y%j", errors="coerce")
        return clock.seconds(stamps.where(stamps.dt.year == fields["Y"].astype(float)))
    year = "Y" if "Y" in fields else "y"
    months = fields["q"].map({"1": " 01", "2": " 04", "3": " 07", "4": " 10"}).astype(texts.dtype)
    return clock.seconds(
        pd.to_datetime(fields[year] + months, format=f"%{year} %m", errors="coerce")
    )
