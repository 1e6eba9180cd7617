"""Units of measure, which files spell in many ways: K and kelvin, or m/s and m s-1."""

import re
from collections import Counter
from typing import Any

_SPELLINGS = {
    "µm": r"um μm \u00b5m micron microns micrometer micrometers micrometre micrometres",
    "nm": "nanometer nanometers nanometre nanometres",
    "mm": "millimeter millimeters millimetre millimetres",
    "cm": "centimeter centimeters centimetre centimetres",
    "m": "meter meters metre metres",
    "km": "kilometer kilometers kilometre kilometres",
    "s": "sec second seconds",
    "ms": "msec millisecond milliseconds",
    "µs": "usec us microsecond microseconds",
    "min": "minute minutes",
    "h": "hr hour hours",
    "d": "day days",
    "yr": "year years",
    "g": "gram grams",
    "kg": "kilogram kilograms",
    "mol": "mole moles",
    "K": "k kelvin kelvins degk degkelvin",
    "degC": "c degc celsius degcelsius centigrade degcentigrade ℃",
    "degF": "f degf fahrenheit degfahrenheit ℉",
    "degree": "deg degn degnorth dege degeast",
    "Pa": "pa pascal pascals",
    "hPa": "hpa hectopascal hectopascals mb mbar millibar millibars",
    "W": "w watt watts",
    "J": "j joule joules",
    "%": "percent percentage pct",
    "psu": "psu",
}
_SYMBOLS = {word: symbol for symbol, words in _SPELLINGS.items() for word in words.split()}
_UNSTATED = ("", "none", "unknown", "n/a", "na", "?", "-", "~")
_RATIOS = ("1", "dimensionless", "unitless", "fraction", "(0 - 1)", "0-1")
_SUPERSCRIPTS = str.maketrans("⁻¹²³⁴", "-1234")
_FACTOR = re.compile(r"(/?)\s*(?:(\d[\d.]*(?:e[-+]?\d+)?)|([^\W\d]+|[%℃℉])([-+]?\d+)?)")
METRES = {"km": 1e3, "m": 1.0, "cm": 1e-2, "mm": 1e-3, "µm": 1e-6, "nm": 1e-9}


def unit_of(text: str) -> str:
    """Return a simple unit as its symbol, such as µm for ImageJ's "micron"."""
    return _SYMBOLS.get(text.lower(), text)


def _powers(units: str) -> dict[str | float, int]:
    """Return the power of each symbol and number in a product, such as kg/m^2/s."""
    text = re.sub(r"\*\*|\^", "", units.translate(_SUPERSCRIPTS)).replace(" per ", "/")
    text = re.sub(r"(?i)(°|\bdeg(rees?)?)[ _]?", "deg", text)
    text = re.sub(r"/\s*\((.*?)\)", lambda part: re.sub(r"^|[\s*.·]+", "/", part[1]), text)
    powers: Counter[str | float] = Counter()
    for divides, number, word, power in _FACTOR.findall("" if units in _RATIOS else text):
        powers[float(number) if number else unit_of(word)] += int(power or 1) * (-1) ** len(divides)
    return {symbol: power for symbol, power in powers.items() if power and symbol != 1}


def differ(one: Any, other: Any) -> bool:
    """Return whether both units are stated, and are not two spellings of the same unit."""
    texts = [str(units).strip() for units in (one, other)]
    stated = not any(text.lower() in _UNSTATED for text in texts)
    return stated and _powers(texts[0]) != _powers(texts[1])
