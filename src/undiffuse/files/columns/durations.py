"""Parse and format durations, such as 31:23, 25:23:17, 1h 30m or PT5M. Values are seconds."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Self

import numpy as np
import pandas as pd

from undiffuse.files.columns import clock
from undiffuse.files.columns.cells import Cells
from undiffuse.files.columns.forms import Form, Parsed, commonest

_SHORT = r"-?[0-9]{1,6}:[0-5][0-9](?:\.[0-9]+)?"  # Minutes and seconds.
_LONG = r"(?:-?[0-9]{1,5} days?,? \+?|-)?[0-9]{1,6}:[0-5][0-9]:[0-5][0-9](?:\.[0-9]+)?"
_FIELDS = r"^(?:(-?[0-9]+) days?,? \+?)?(-?)(?:([0-9]+):)?([0-9]+):([0-9.]+)$"
UNITS = {"d": clock.DAY, "h": 3600, "m": 60, "s": 1}
_WORD = "(?:d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)"
_WORDS = f"[0-9]{{1,5}} ?{_WORD}(?: ?[0-9]{{1,2}} ?{_WORD})*"  # 1h 30m
_ISO = "P(?:[0-9]{1,5}D)?T(?:[0-9]{1,6}[HMS])+|P[0-9]{1,5}D"


def _seconds(texts: pd.Series) -> np.ndarray:
    """Parse each text as seconds, or NaN. pandas reads neither 31:23 nor three-digit hours."""
    values = np.full(len(texts), np.nan)
    valid = texts.str.fullmatch(f"(?:{_SHORT}|{_LONG})").to_numpy(bool)
    fields = texts[valid].str.extract(_FIELDS)
    days, hours, minutes, seconds = fields[[0, 2, 3, 4]].astype(float).fillna(0).to_numpy().T
    signs = np.where(fields[1] == "-", -1, 1)
    values[valid] = (clock.DAY * days + signs * (3600 * hours + 60 * minutes + seconds)).round(6)
    named = texts.str.fullmatch(f"(?:{_WORDS}|{_ISO})").to_numpy(bool)
    short = texts[named].str.lower().str.replace("^p|t", "", regex=True)
    for letter, size in UNITS.items():
        count = short.str.extract(f"([0-9]+) ?{letter}")[0].astype(float).fillna(0)
        values[named] = np.nan_to_num(values[named]) + size * count.to_numpy()
    return values


@dataclass(frozen=True)
class DurationForm(Form):
    """The format of a column's durations. Two fields, as in 31:23, are minutes and seconds.

    Attributes:
        hours: Whether hours are written: "always", "never", or "if any".
        days: Whether days are written, in the way that pandas writes them.
        width: The width to which the first field is padded with zeros.
        decimals: The number of decimals of the seconds.
        labels: In a format without colons, the text after the number of each of `UNITS` in use.
        start: The text before the first of those numbers, which is P in ISO 8601.
        typed: Whether the source held duration objects rather than text.
    """

    what = "a duration, such as 31:23 or 25:23:17"

    hours: str = "always"
    days: bool = False
    width: int = 2
    decimals: int = 0
    labels: dict[str, str] = field(default_factory=dict)
    start: str = ""
    typed: bool = False

    @classmethod
    def parse(cls, cells: Cells) -> list[Parsed]:
        if cells.native == "duration":
            values = cells.distinct.to_numpy("timedelta64[us]").astype(np.int64) / 1e6
            return [Parsed.of(cells, values)]
        values = _seconds(cells.texts)
        # Durations with a single unit, such as 30 min, are read as numbers with a unit.
        evident = cells.texts[np.isfinite(values)].str.contains(":|^P|[a-z] ?[0-9]").any()
        return [Parsed.of(cells, values, evident=bool(evident))]

    @classmethod
    def fit(cls, cells: Cells, parsed: Parsed, chosen: np.ndarray) -> Self:
        if any(isinstance(cell, timedelta) for cell in cells.distinct[chosen].iloc[:100]):
            decimals = {1e-3: 3, 1e-6: 6}.get(clock.resolution(parsed.values[chosen]), 0)
            return cls(decimals=decimals, typed=True)
        texts = cells.texts[chosen]
        if not texts.str.contains(":").any():
            found = re.findall("[0-9]( ?[A-Za-z]+ ?)", "\n".join(texts.iloc[:2000]))
            labels = {
                letter: commonest(each for each in found if each.strip()[0].lower() == letter)
                for letter in UNITS
            }
            used = {letter: label for letter, label in labels.items() if label}
            return cls(labels=used, start="P" * texts.iloc[0].startswith("P"))
        short = texts.str.fullmatch(_SHORT)
        return cls(
            hours="never" if short.all() else "if any" if short.any() else "always",
            days=bool(texts.str.contains("day").any()),
            width=1 if texts.str.contains("^-?[0-9]:").any() else 2,
            decimals=min(6, int(texts.str.replace(r"^[^.]*\.?", "", regex=True).str.len().max())),
        )

    def grid(self, values: np.ndarray) -> tuple[float, float]:
        return clock.grid(values)

    def objects(self, values: np.ndarray) -> pd.Series | None:
        if not self.typed:
            return None
        durations = clock.microseconds(values).astype("timedelta64[us]")
        durations[np.isnan(values)] = np.timedelta64("NaT", "us")
        return pd.Series(durations)

    def _text_with_units(self, seconds: int) -> str:
        """Format seconds as in 1h 30m. Units with a count of 0 are left out, unless all are 0."""
        counts = {}
        for letter in self.labels:
            counts[letter], seconds = divmod(seconds, UNITS[letter])
        shown = {letter: count for letter, count in counts.items() if count} or {letter: 0}
        parts = {each: f"{count}{self.labels[each].rstrip('T ')}" for each, count in shown.items()}
        if self.start:
            return f"{self.start}{parts.pop('d', '')}{'T' * bool(parts)}{''.join(parts.values())}"
        spaced = any(label.endswith(" ") for label in self.labels.values())
        return (" " * spaced).join(parts.values())

    def _text(self, microseconds: int) -> str:
        if self.labels:
            return self._text_with_units(round(microseconds / 1e6))
        start = "-" if microseconds < 0 else ""
        if self.days:
            days, microseconds = divmod(microseconds, clock.DAY * 10**6)
            start = f"{days} days {'+' * (days < 0)}"
        minutes, rest = divmod(abs(microseconds), 60 * 10**6)
        fields = [minutes, rest // 10**6]
        if self.hours == "always" or (self.hours == "if any" and minutes >= 60):
            fields[:1] = divmod(minutes, 60)
        text = ":".join([f"{fields[0]:0{self.width}}", *(f"{each:02}" for each in fields[1:])])
        fraction = f".{rest % 10**6:06}"[: self.decimals + 1] if self.decimals else ""
        return start + text + fraction

    def render(self, values: np.ndarray) -> list[str]:
        return [*map(self._text, clock.microseconds(values).tolist())]
