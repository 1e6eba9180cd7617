"""Find the strptime patterns of a column of dates, and parse the dates with pandas."""

import calendar
import re
import warnings
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from undiffuse.files.columns import clock, periods

ORDERS = {"dmy": ("%d", "%m"), "mdy": ("%m", "%d")}
# The field that each name of a month or a weekday fills.
_NAMES = {
    name.lower(): field
    for field, names in {
        "%B": calendar.month_name[1:],
        "%b": calendar.month_abbr[1:],
        "%A": calendar.day_name[:],
        "%a": calendar.day_abbr[:],
    }.items()
    for name in names
}
# Numeric patterns that are read in only one way.
_PLAIN = (
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%Y%m%d",
    "%Y-%m",
    "%Y/%m",
    "%m/%Y",
    "%m-%Y",
    "%Y年%m月%d日",
)
# For each order, the patterns to try on the date part of a text, first to last.
_DAYS = {
    order: (
        *_PLAIN,
        *(separator.join([*fields, year]) for separator in "/-." for year in ("%Y", "%y")),
    )
    for order, fields in ORDERS.items()
}
# This pattern is day-first under either order, unless a text such as 04.25.2021 rules that out.
_DOTTED = "%d.%m.%Y"
_DOTTED_MONTH_FIRST = r"\d\d?\.(?:1[3-9]|[23]\d)\.\d{4}"
# The time of day at the end of a text.
_CLOCK = re.compile(
    r"(,? |T|^|(?<=/\d{4}):)"  # The separator from the date, if there is a date.
    r"\d\d?:\d\d(:\d\d)?(\.\d+)?"  # Hours and minutes, seconds, their fraction.
    r"( ?[AaPp][Mm])?$"
)
# Four groups: up to a time of day, a space, the time zone, and perhaps the year.
_ZONED = (
    r"^(.*\d:\d\d(?:\.\d+)?(?: ?[AaPp][Mm])?|\d{8}T\d{6})( ?)"
    r"(Z|UT|[A-Z]{3,5}|(?:UTC|GMT)?[-+]\d\d?(?::?\d\d)?(?: \([A-Z]+\))?)( \d{4}|)$"
)
# Texts that are not dates, although strptime may accept them.
_NOT_A_DATE = re.compile(
    r"(?!(19|20)\d{6}$)\d+"  # Integers, except those like 20240131.
    r"|-?\d*[.,]\d+"  # Decimal numbers.
    r"|(\d\.\d+|\d+\.\d)\.\d\d?"  # Versions, such as 1.2.10.
)
_FAR_YEAR = r"(?:^|\D)(?:0\d|1[0-6]|2[2-9]|[3-9]\d)\d\d"  # Beyond the nanoseconds of pandas 2.
# The patterns of dates and times that are only digits, by their length. {} is day and month.
_DIGITS = {
    4: ("%Y", "%H%M"),
    6: ("%Y%m", "%y%m%d", "{}%y", "%H%M%S"),
    8: ("%Y%m%d", "{}%Y"),
    10: ("%Y%m%d%H",),
    12: ("%Y%m%d%H%M",),
    14: ("%Y%m%d%H%M%S",),
}
# A date with a two-digit year that falls on or after this is moved back a century.
FIRST_LATE_YEAR = datetime(2050, 1, 1, tzinfo=UTC).timestamp()
MOST_PATTERNS = 4  # How many patterns one column may mix.


def is_digits(pattern: str) -> bool:
    """Return whether a pattern writes only digits, as %Y%m%d does."""
    return bool(re.fullmatch("(%[YymdHMSGVqjsK])+", pattern))


def split_zones(texts: pd.Series) -> tuple[pd.Series, np.ndarray]:
    """Split texts into the part without a time zone and the zone, which is "" if there is none."""
    zoned = texts.str.fullmatch(_ZONED).to_numpy(bool)
    zones = np.full(len(texts), "", object)
    if not zoned.any():
        return texts, zones
    zones[zoned] = texts[zoned].str.replace(_ZONED, r"\3", regex=True)
    return texts.str.replace(_ZONED, r"\1\4", regex=True), zones


def with_zone(pattern: str, text: str) -> str:
    """Add %z to a pattern at the place where `text` has a time zone, if it has one."""
    if not (match := re.fullmatch(_ZONED, text)):
        return pattern
    year = " %Y" if match[4] else ""
    return f"{pattern.removesuffix(year)}{match[2]}%z{year}"


def _clock_pattern(match: re.Match[str]) -> str:
    """Return the strptime pattern for a match of `_CLOCK`."""
    separator, seconds, fraction, am_pm = match.groups("")
    pattern = separator + ("%I:%M" if am_pm else "%H:%M")
    pattern += ":%S" * bool(seconds) + ".%f" * bool(fraction)
    return pattern + (" %p" if am_pm.startswith(" ") else "%p" * bool(am_pm))


def _pandas_pattern(text: str) -> str | None:
    """Let pandas guess the pattern of a rare format, if it holds a full and unambiguous date."""
    if not re.search(r"[A-Za-z]{3}.*\d{4}|\d{4}.*[A-Za-z]{3}|^\d{8}[T ]\d{4}", text):
        return None
    with warnings.catch_warnings(action="ignore"), suppress(ValueError, OverflowError):
        pattern = guess_datetime_format(text) or ""
        if "%Y" in pattern and "%d" in pattern and re.search("%[bB]|^%Y%m%d", pattern):
            return pattern
    return None


def _month_name_pattern(text: str) -> str | None:
    """Find the pattern of a date that names its month, whatever separates the fields.

    Numbers of one or two digits are the day and then the year. A single such number is a year only
    in a text like Apr-07.
    """
    short = iter(["%y"] if re.fullmatch(r"[A-Za-z]+(-| ?')\d\d", text) else ["%d", "%y"])

    def field(match: re.Match[str]) -> str:
        if match[0].isalpha():
            return _NAMES.get(match[0].lower(), "?")
        return "%Y" if len(match[0]) == 4 else next(short, "?") if len(match[0]) < 3 else "?"

    pattern = re.sub(r"[A-Za-z]+|\d+", field, text)
    letters = "".join(re.findall("%(.)", pattern)).lower()
    whole = re.fullmatch("a?(d?by|bdy|ybd?)", letters)
    return pattern if whole and re.fullmatch("(%[A-Za-z][-/ ,.']{0,2})+", pattern) else None


def _pattern(text: str, days: tuple[str, ...]) -> str | None:
    """Return the strptime pattern of a date, a time or both, or None if the text is neither."""
    time = _CLOCK.search(text)
    day = text[: time.start()] if time else text
    time_pattern = _clock_pattern(time) if time else ""
    if not day:
        return time_pattern or None
    if _NOT_A_DATE.fullmatch(day) or not re.search(r"\d\d", day):  # A year has two digits in a row.
        return None
    if period := periods.pattern_of(text):
        return period
    for day_pattern in filter(None, (*days, _month_name_pattern(day))):
        with suppress(ValueError):
            datetime.strptime(day, day_pattern)
            return day_pattern + time_pattern
    return _pandas_pattern(text)


def _seconds(texts: pd.Series, pattern: str) -> np.ndarray:
    """Return each text's seconds since 1970, or NaN if the pattern does not fit it."""
    if periods.is_period(pattern):
        return _in_century(periods.seconds(texts, pattern), pattern)
    if is_digits(pattern):  # As integers, they lose their leading zeros.
        length = len(pattern) + 2 * ("%Y" in pattern)
        shortest = 1 if pattern.startswith("%H") else length - (not pattern.startswith("%Y"))
        texts = texts.str.zfill(length).where(texts.str.len().between(shortest, length), "")
    values = clock.seconds(pd.to_datetime(texts, format=pattern, errors="coerce"))
    failed = np.flatnonzero(np.isnan(values) & ("%Y" in pattern))
    for index in failed[texts.iloc[failed].str.contains(_FAR_YEAR).to_numpy(bool)]:
        with suppress(ValueError):
            far = datetime.strptime(texts.iloc[index], pattern)
            values[index] = far.replace(tzinfo=UTC).timestamp()
    return _in_century(values, pattern)


def _in_century(values: np.ndarray, pattern: str) -> np.ndarray:
    """Move the late dates of a pattern with a two-digit year back by a century."""
    if "%y" in pattern and (late := values >= FIRST_LATE_YEAR).any():
        values[late] = clock.seconds(clock.stamps(values[late]) - pd.DateOffset(years=100))
    return values


def plausible(values: np.ndarray) -> np.ndarray:
    """Mark the times in the years 1800 to 2199, or in 2999 or 9999, which stand for "never"."""
    years = clock.stamps(values).dt.year
    return (years.between(1800, 2199) | years.isin([2999, 9999])).to_numpy(bool)


def _digit_pattern(texts: pd.Series, order: str) -> str | None:
    """Return the pattern that fits best, if most of the texts are only digits.

    Numbers of five digits that no such pattern fits are a spreadsheet's day numbers.
    """
    texts = texts.iloc[:: 1 + len(texts) // 2000]
    digits = texts[texts.str.fullmatch("[0-9]+").to_numpy(bool)]
    serials = plausible(periods.seconds(texts, periods.SERIAL)).sum()
    fallback = periods.SERIAL if 2 * serials > len(texts) else None
    if 2 * len(digits) <= len(texts):
        return fallback
    length = 2 * int(np.ceil(digits.str.len().quantile(0.9, "higher") / 2))
    patterns = [pattern.format("".join(ORDERS[order])) for pattern in _DIGITS.get(length, ())]
    fits = {pattern: plausible(_seconds(digits, pattern)).sum() for pattern in patterns}
    best = max(fits.values(), default=0)
    if length >= 10 and 2 * best < len(digits):
        return periods.EPOCH
    if fallback and best < 0.8 * serials:
        return fallback
    return max(fits, key=fits.__getitem__) if best else None


def parse(texts: pd.Series, order: str, expected: str = "") -> tuple[np.ndarray, np.ndarray]:
    """Return each text's seconds since 1970 and its pattern, or NaN and "" if it is no date.

    Args:
        texts: The texts, without their time zones.
        order: "dmy" or "mdy", which decides a date such as 01/02/2024.
        expected: The column's pattern in training. It matters only if it is all digits.
    """
    values, patterns = np.full(len(texts), np.nan), np.full(len(texts), "", object)
    days = _DAYS[order]
    texts = texts.str.replace(r"\b([Ss][Ee][Pp])[Tt]\b", r"\1", regex=True)
    if order == "mdy" and not texts.str.match(_DOTTED_MONTH_FIRST).any():
        days = (_DOTTED, *days)
    tried: list[str] = []
    pattern = expected if is_digits(expected) else _digit_pattern(texts, order)
    while len(tried) < MOST_PATTERNS + bool(expected):
        unparsed = np.isnan(values)
        remaining = texts[unparsed]
        # Guess a new pattern from the next few texts. No date has 50 characters.
        guesses = (_pattern(text, days) for text in remaining.iloc[:12] if len(text) < 50)
        pattern = pattern or next((each for each in guesses if each and each not in tried), None)
        if pattern is None:
            break
        values[unparsed] = _seconds(remaining, pattern)
        patterns[unparsed & ~np.isnan(values)] = pattern
        tried.append(pattern)
        pattern = None
    return values, patterns
