"""Parse and format dates and times. Their values are seconds since 1970."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import msgspec
import numpy as np
import pandas as pd

from undiffuse.files.columns import clock, date_patterns, periods
from undiffuse.files.columns.cells import Cells
from undiffuse.files.columns.date_patterns import ORDERS, is_digits
from undiffuse.files.columns.forms import SEVERAL, Form, Parsed, commonest
from undiffuse.files.columns.week import Week

_BARE_FIELDS = ("", "dm", "d", "HI", "dmHI", "dHI", "V")
_ORDINALS = {1: "st", 2: "nd", 3: "rd", 21: "st", 22: "nd", 23: "rd", 31: "st"}


@dataclass(frozen=True)
class ParsedDates(Parsed):
    """A column's distinct cells, parsed as dates.

    `values` are the times as written, not shifted to UTC. `zones` and `patterns` hold each cell's
    time zone and strptime pattern, or "" if it has none.
    """

    zones: np.ndarray = field(default_factory=lambda: np.array([], object))
    patterns: np.ndarray = field(default_factory=lambda: np.array([], object))

    @property
    def universal(self) -> np.ndarray:
        """The values in UTC."""
        codes, zones = pd.factorize(self.zones)
        return self.values - np.array([*map(clock.offset, zones)])[codes]


def _looks_like_dates(parsed: ParsedDates) -> bool:
    """Return whether a person would read the cells as dates without being told.

    Bare digits count only if all of them parse and their years are plausible. A range such as
    09:00-17:00 is not a time with a zone.
    """
    pattern, values = commonest(parsed.patterns[parsed.valid][:300]), parsed.values[parsed.valid]
    if not is_digits(pattern) and re.search("%[qV]|[Mm]%m", pattern):  # 4821M3 is a code.
        return bool(date_patterns.plausible(values).mean() > 0.9)
    if not is_digits(pattern):
        return "%y" in pattern.lower() or len({*parsed.zones} - {""}) < 2
    enough = len(values) > SEVERAL or pattern in ("%Y%m%d", "%Y%m%d%H%M", "%Y%m%d%H%M%S")
    dated = "%Y" in pattern and "%m" in pattern
    likely = date_patterns.plausible(values).mean() > 0.9
    return bool(enough and dated and likely and not parsed.invalid.any())


def _conflict(cells: Cells, day_first: Parsed, month_first: Parsed) -> str:
    """Return an error message if a column mixes day-first and month-first dates, and else ""."""
    first, second = day_first.valid & month_first.invalid, month_first.valid & day_first.invalid
    neither = cells.counts[day_first.invalid & month_first.invalid].sum()
    if not (first.any() and second.any()) or neither > 0.05 * cells.counts.sum():
        return ""
    return (
        f"{cells.describe(first)}, has the day first, but {cells.describe(second)}, has the month "
        "first: write the column's dates in one order."
    )


def _offset_text(seconds: float) -> str:
    hours, minutes = divmod(round(abs(seconds) / 60), 60)
    return f"{'-' if seconds < 0 else '+'}{hours:02}:{minutes:02}"


@dataclass(frozen=True)
class DateForm(Form):
    """The format of a column's dates.

    Attributes:
        pattern: The strftime pattern.
        bare: The letters of the pattern's fields that take no leading zero, such as "dm".
        decimals: The number of digits in %f, or in the fraction of a count of seconds or days.
        case: "upper" or "lower", if the names of months and weekdays are written so.
        zone: The text written for %z. If it is empty, the region's offset at each time is written.
        region: The time zone of timestamps, such as Europe/Berlin.
        local: Whether values are local times rather than UTC. If there is no `region`, each row
            then has a time zone of its own.
        integers: Whether the dates are held as integers, such as 20240131.
        week: The weekdays and hours at which the dates occur.
    """

    what = "a date"
    keywords = '`dates="dmy"` or `dates="mdy"`'

    pattern: str = "%Y-%m-%d"
    bare: str = ""
    decimals: int = 6
    zone: str = ""
    region: str = ""
    local: bool = False
    integers: bool = False
    case: str = ""
    week: Week = field(default_factory=Week)

    def __post_init__(self) -> None:
        if isinstance(self.week, dict):  # A model's folder stores it as a dict.
            object.__setattr__(self, "week", msgspec.convert(self.week, Week))

    @classmethod
    def parse(cls, cells: Cells) -> list[Parsed]:
        count = len(cells.distinct)
        if cells.native == "date":
            zones = np.full(count, "Z" if cells.distinct.dt.tz else "", object)
            return [ParsedDates.of(cells, clock.seconds(cells.distinct), zones=zones)]
        present, expected = ~cells.markers, getattr(cells.expected, "pattern", "")
        texts, zones = date_patterns.split_zones(cells.texts)
        options: list[Parsed] = []
        for order in ORDERS:
            values, patterns = np.full(count, np.nan), np.full(count, "", object)
            values[present], patterns[present] = date_patterns.parse(
                texts[present], order, expected
            )
            parsed = ParsedDates.of(cells, values, zones=zones, patterns=patterns)
            parsed = replace(parsed, evident=_looks_like_dates(parsed))
            ordered = any(re.match("%[dm][-/.]?%[dm]", pattern) for pattern in set(patterns))
            if not (options or ordered or parsed.invalid.any()):
                return [parsed]
            options.append(replace(parsed, convention=order))
        if conflict := _conflict(cells, *options):
            invalid = options[0].invalid & options[1].invalid
            return [replace(options[0], invalid=invalid, conflict=conflict)]
        return [each for each in options if cells.reading.dates in (None, each.convention)]

    @classmethod
    def _usual_convention(cls, cells: Cells, ambiguous: np.ndarray) -> str | None:
        return {"%d": "dmy", "%m": "mdy"}.get(getattr(cells.expected, "pattern", "")[:2])

    @classmethod
    def fit(cls, cells: Cells, parsed: ParsedDates, chosen: np.ndarray) -> Self:
        if cells.native == "date":
            return cls._from_timestamps(parsed.values[chosen], cells.distinct.dt.tz)
        pattern = commonest(parsed.patterns[chosen])
        examples = np.flatnonzero(chosen & (parsed.patterns == pattern))[:300]
        texts = date_patterns.split_zones(cells.texts.iloc[examples])[0].tolist()
        fraction = re.search(r":\d\d\.(\d+)", texts[0])
        form = cls(pattern, decimals=len(fraction[1]) if fraction else 6)
        if pattern == periods.EPOCH:
            form = replace(form, decimals=periods.epoch_decimals(cells.texts[chosen]))
        if pattern == periods.SERIAL:
            form = replace(form, decimals=6 * bool((parsed.values[chosen] % clock.DAY).any()))
        if re.search("%[bB]", pattern) and (name := re.search("[A-Za-z]{3,}", texts[0])):
            form = replace(form, case="upper" * name[0].isupper() + "lower" * name[0].islower())

        def matches(bare: str) -> int:
            written = replace(form, bare=bare).render(parsed.values[examples])
            return sum(new == text for new, text in zip(written, texts, strict=True))

        form = replace(form, bare=max(_BARE_FIELDS, key=matches))
        if is_digits(pattern):  # 20240131 in a text file is as much a date as 2024-01-31.
            usual = cells.sheet.dialect is not None and pattern == "%Y%m%d"
            padded = any(text.startswith("0") for text in texts)
            return replace(form, integers=not (usual or padded))
        zoned = chosen & (parsed.zones != "")
        if not zoned.any():
            return form
        zone = commonest(parsed.zones[zoned])
        example = cells.text(np.argmax(zoned & (parsed.zones == zone)))
        form = replace(form, pattern=date_patterns.with_zone(pattern, example), zone=zone)
        if (parsed.zones[zoned] != zone).any():
            return replace(form, local=True)
        return replace(form, region=_offset_text(form.offset) if form.offset else "")

    @classmethod
    def _from_timestamps(cls, values: np.ndarray, zone: Any) -> Self:
        """Choose an ISO format for timestamps, with only as many fields as they need.

        The values are local times if those are more regular than the times in UTC.
        """
        step, region = clock.resolution(values), clock.region_of(zone)
        pattern = "%Y-%m-%d" + " %H:%M:%S" * (step < clock.DAY) + ".%f" * (step < 1)
        if zone is None or region == "UTC":
            zoned = zone is not None and step < clock.DAY
            return cls(pattern + "%z", zone="Z") if zoned else cls(pattern)
        local = clock.local(values, region)
        local_step, universal_step = (clock.grid(x[clock.on_step(x)])[0] for x in (local, values))
        regular = local_step >= clock.DAY or local_step > universal_step
        regular = regular and np.array_equal(clock.universal(local, region), values)
        return cls("%Y-%m-%d %H:%M:%S" + ".%f" * (step < 1) + "%z", region=region, local=regular)

    def with_week(self, values: np.ndarray, counts: np.ndarray, step: float) -> Self:
        """Learn the weekdays and hours of sorted distinct dates whose resolution is `step`."""
        region = "" if self.local or self.zone else self.region
        return replace(self, week=Week.fit(values, counts, step, self.offset, region))

    @property
    def zone_varies(self) -> bool:
        """Whether each row has a time zone of its own."""
        return self.local and not self.region

    @property
    def annotated(self) -> bool:
        return bool(self.zone or self.region)

    @property
    def offset(self) -> float:
        """The seconds to add to a value to get the time that is written in `zone`."""
        return 0.0 if self.local else clock.offset(self.zone)

    def values(self, parsed: ParsedDates) -> np.ndarray:
        """Convert parsed dates to values. Dates without a time zone are taken to be in this one."""
        zoned = (parsed.zones != "").any()
        if self.zone_varies or (self.local and not zoned):
            return parsed.values
        if self.local:
            return clock.local(parsed.universal, self.region)
        if zoned:
            return parsed.universal
        if self.region:
            return clock.universal(parsed.values, self.region)
        return parsed.values - self.offset

    def read(self, cells: Cells, others: Iterable[Cells]) -> tuple[np.ndarray, Self]:
        parsed = self.choose(cells, others)
        self.refuse_invalid(cells, parsed.invalid)
        if not parsed.valid.any():
            return parsed.values, self
        form = self.fit(cells, parsed, parsed.valid)
        if self.local or (self.region and not self.zone) or not form.annotated:
            form = replace(form, zone=self.zone, region=self.region)
        return self.values(parsed), replace(form, local=self.local, week=self.week)

    def grid(self, values: np.ndarray) -> tuple[float, float]:
        return clock.grid(values)

    def _universal(self, values: np.ndarray) -> np.ndarray:
        return clock.universal(values, self.region) if self.local else values

    def objects(self, values: np.ndarray) -> pd.Series | None:
        present = ~np.isnan(values)
        if self.pattern == periods.SERIAL and self.decimals:
            return pd.Series(values / clock.DAY + periods.SERIAL_OF_1970)
        if self.integers:
            numbers = np.zeros(len(values), np.int64)
            numbers[present] = [*map(int, self.render(values[present]))]
            return pd.Series(numbers, dtype="int64" if present.all() else "Int64").mask(~present)
        unknown_zone = not self.region and re.fullmatch("(?!UT|GMT|Z$)[A-Z]+", self.zone)
        dated = "%y" in self.pattern.lower() and not periods.is_period(self.pattern)
        if not dated or self.zone_varies or unknown_zone:
            return None
        stamps = clock.stamps(self._universal(values))
        if self.annotated:
            return stamps.dt.tz_localize("UTC").dt.tz_convert(self.region or "UTC")
        return stamps

    def render(self, values: np.ndarray) -> list[str]:
        shown, zones = values + self.offset, self.zone
        if self.region and not self.zone:
            universal = self._universal(values)
            shown = clock.local(universal, self.region)
            zones = pd.Series(shown - universal).map(_offset_text).astype(str)
        times, texts = clock.stamps(shown).dt, pd.Series("", range(len(values)))
        # Split the pattern into fields, such as %d, and the literal text between them.
        for part in filter(None, re.split("(%.|(?<=%d)(?:st|nd|rd|th))", self.pattern)):
            written: Any = part
            if part == "%z":
                written = zones
            elif part == "%Y":
                written = times.year.astype(str).str.zfill(4)
            elif part == "%f":
                written = times.strftime(part).str.ljust(9, "0").str[: self.decimals]
            elif part in ("st", "nd", "rd", "th"):
                written = times.day.map(_ORDINALS).fillna("th").astype(str)
            elif part == "%q":
                written = times.quarter.astype(str)
            elif part == periods.SERIAL:
                days = pd.Series(shown / clock.DAY + periods.SERIAL_OF_1970)
                written = days.map(f"{{:.{self.decimals}f}}".format)
            elif part == periods.EPOCH:
                units = clock.microseconds(shown) * 1000 // 10 ** (9 - self.decimals)
                written = pd.Series(units).astype(str)
            elif part[0] == "%":
                written = times.strftime(part)
                written = (
                    getattr(written.str, self.case)()
                    if self.case and part[1] in "aAbB"
                    else written
                )
                written = written.str.removeprefix("0") if part[1] in self.bare else written
            texts += written
        return texts.tolist()
