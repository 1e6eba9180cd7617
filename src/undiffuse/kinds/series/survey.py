"""Finding out what a new table of series holds. The thresholds are hand-set."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from undiffuse.errors import InputError
from undiffuse.files.tables.sheet import tidy
from undiffuse.kinds.series.codec import SeriesCodec, Variable
from undiffuse.kinds.series.fitting import evenly
from undiffuse.kinds.series.frequency import infer_calendar, season_of
from undiffuse.kinds.series.history import History, places_of, sheet_of
from undiffuse.kinds.series.panel import Panel
from undiffuse.kinds.series.stamps import Stamps
from undiffuse.kinds.table import notices
from undiffuse.kinds.table.cells import Cells
from undiffuse.kinds.table.columns import NAMED, Column
from undiffuse.kinds.table.schema import fit_columns
from undiffuse.settings import Training

NUMBERS = ("number", "integer")
LONGEST_CONTEXT, MOST_CATEGORIES, FEWEST_WINDOWS = 1024, 64, 8
MOST_IN_A_BLOCK = 2**16


def cuts(panel: Panel, holdout: float | None, horizon: int) -> np.ndarray:
    """Each series' first held-out place. By default a tenth is held out, or one horizon."""
    lengths = panel.ends - panel.starts
    if holdout is not None:
        return panel.ends - np.ceil(holdout * lengths).astype(int)
    return panel.ends - np.where(lengths >= 4 * horizon, np.maximum(lengths // 10, horizon), 0)


def origins_between(
    panel: Panel, first: np.ndarray, stop: np.ndarray, horizon: int, context: int
) -> np.ndarray:
    """The first places of the blocks between those of each series, with values in and before."""
    places = np.arange(len(panel.values) - horizon + 1)
    series = panel.series_of(places)
    places = places[(places >= first[series]) & (places + horizon <= stop[series])]
    earliest = np.maximum(places - context, panel.starts[panel.series_of(places)])
    enough = panel.filled(earliest, places) >= max(2, context // 4)
    return places[enough & (panel.filled(places, places + horizon) >= 0.4 * horizon)]


def _variable(column: Column, values: np.ndarray) -> Variable:
    values = values[~np.isnan(values)]
    if column.kind in NAMED or not len(values):
        return Variable(column, 0.0, 1.0)
    deviation = float(values.std()) or 1.0
    return Variable(column, float(values.mean()), deviation, signed=bool(values.min() < 0))


def _with_changes(codec: SeriesCodec, panel: Panel, origins: np.ndarray, ends: np.ndarray) -> Any:
    count = max(16, 2**21 // codec.context // len(codec.targets))
    values = panel.windows(evenly(origins, min(count, 2000)), range(-codec.context, 0), ends).values
    with warnings.catch_warnings(action="ignore"):  # Of windows without any value.
        changes = np.nanmean(abs(np.diff(values)), 2)
    for variable, own in zip(codec.targets, changes.T, strict=True):
        usual = own[own > 0] if (own > 0).any() else [1e-6 * (abs(variable.mean) or 1)]
        calm, change = np.quantile(usual, [0.1, 0.5]).tolist()
        yield replace(variable, change=change, calm=calm)


def _columns(
    table: list[Cells], known: list[int], settings: Training, trained: np.ndarray
) -> Iterator[tuple[Cells, Column]]:
    fitted = fit_columns(table, settings.types or {}, trained) if table else []
    for cells, column in zip(table, (c for c in fitted if c.zone_of is None), strict=True):
        usable = column.kind in NUMBERS or 0 < len(column.categories) <= MOST_CATEGORIES
        if cells.place in known and not usable:
            raise InputError(
                f"The `known` column {column.name!r} must hold numbers, or at most "
                f"{MOST_CATEGORIES} categories. If it holds numbers, say so with `types`."
            )
        yield cells, column


def _context(settings: Training, horizon: int, seasons: list[int], length: int) -> int:
    """Two of the longest season or four horizons, but no more than a third of a series."""
    wanted = max(48, 4 * horizon, *(2 * season for season in seasons))
    affordable = max(length // 3, min(seasons[0] + 1, (length - horizon) // 2), 2)
    return settings.context or min(wanted, LONGEST_CONTEXT, affordable)


def _require_enough(origins: np.ndarray, history: History, length: int, window: int) -> None:
    if len(origins) < FEWEST_WINDOWS:
        raise InputError(
            f"{history.sheet.origin} is too short: a series has {length:,} steps to train on, and "
            f"needs about {window + FEWEST_WINDOWS}, mostly with values. Give more rows, or less "
            "`horizon`, `context` or `holdout`."
        )


def survey(source: Any, settings: Training) -> tuple[SeriesCodec, History, Panel]:
    """A codec that has learned from no held-out value, and the data."""
    sheet = sheet_of(source, settings.time, settings)
    (time,) = places_of(sheet, [settings.time], "`time`")
    ids, known = (places_of(sheet, getattr(settings, n), f"`{n}`") for n in ("id", "known"))
    if len({time, *ids, *known}) < 1 + len(ids) + len(known):
        raise InputError("`time`, `id` and `known` must each name columns of their own.")
    history = History.of(Stamps.read(Cells(sheet, time, settings)), ids)
    calendar = infer_calendar(history.stamps, history.series)
    seasons = [season for season in calendar.seasons if season <= LONGEST_CONTEXT // 2]
    horizon = settings.horizon or min([*seasons, 48] if seasons else [10])
    history.place(calendar, horizon)

    others = [place for place in range(sheet.cells.shape[1]) if place not in (time, *ids)]
    table = [Cells(sheet, place, settings) for place in others]
    columns = list(_columns(table, known, settings, np.arange(len(sheet))))
    inputs = [pair for place in known for pair in columns if pair[0].place == place]
    targets = [pair for pair in columns if pair[1].kind in NUMBERS and pair[0].place not in known]
    if not targets:
        raise InputError(f"{sheet.origin} has no column of numbers to forecast: see `types`.")
    if len(targets) * horizon > MOST_IN_A_BLOCK:
        raise InputError(
            f"`horizon` times the count of columns may be at most {MOST_IN_A_BLOCK:,}."
        )
    values, given = ([c.read(cells, table)[0] for cells, c in pairs] for pairs in (targets, inputs))
    panel = history.panel(values, [])
    ends = cuts(panel, settings.holdout, horizon)
    trained = history.places < ends[history.series]
    variables, drivers = (
        [_variable(column, x[trained]) for (_, column), x in zip(pairs, arrays, strict=True)]
        for pairs, arrays in ((targets, values), (inputs, given))
    )
    told = [variable.told(x) for variable, x in zip(drivers, given, strict=True)]
    panel = replace(panel, known=history.panel([], told).known)

    for cells, column in columns:
        if column.kind not in NUMBERS and cells.place not in known:
            history.notices.append(
                f"Column {column.name!r} is left out, as it is read as {column.kind}. See `known`, "
                "`id` and `types`."
            )
    for (_, column), numbers in zip(inputs, told, strict=True):
        if len(np.unique(numbers[trained & ~np.isnan(numbers[:, 0])])) < 2:
            history.notices.append(
                f"The `known` column {column.name!r} never changes in training, and so tells "
                "nothing. If its empty cells mean 0, write that."
            )
    for (_, column), x in zip(targets, values, strict=True):
        if np.isnan(x[trained]).all():
            raise InputError(
                f"Column {column.name!r} has values only in the held-out end: drop it."
            )
        history.notices += notices.about_values(column, x, np.flatnonzero(trained))

    lengths, longest = ends - panel.starts, (ends - panel.starts).argmax()
    length = int(np.median(lengths))
    _require_enough(
        origins_between(panel, panel.starts, ends, horizon, 2), history, length, horizon + 2
    )
    stretch = panel.values[max(panel.starts[longest], ends[longest] - 2**14) : ends[longest]]
    seasons = seasons or [season_of(stretch, LONGEST_CONTEXT // 2)]
    context = _context(settings, horizon, seasons, length)
    origins = origins_between(panel, panel.starts, ends, horizon, context)
    _require_enough(origins, history, length, horizon + context // 4)
    times, stamps = panel.times_of(np.append(panel.starts, ends[lengths > 0] - 1)), history.stamps
    codec = SeriesCodec(
        time=stamps.column,
        ids=[tidy(sheet.cells.columns[place]) for place in ids],
        targets=variables,
        known=drivers,
        calendar=calendar,
        horizon=horizon,
        context=context,
        season=seasons[0] if seasons[0] <= context else 1,
        period=(float(times.min()), float(times[len(lengths) :].max())),
        shift=float((stamps.wall - stamps.universal)[stamps.wall.argmax()]) * calendar.universal,
    )
    return replace(codec, targets=[*_with_changes(codec, panel, origins, ends)]), history, panel
