"""Reading a new table of series, and fitting its `SeriesCodec`. The thresholds are hand-set."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from undiffuse.errors import InputError
from undiffuse.files.columns.cells import Cells
from undiffuse.files.columns.column import NAMED, Column
from undiffuse.files.columns.schema import fit_columns
from undiffuse.files.columns.summaries import refuse_summaries
from undiffuse.files.tables.sheet import tidy
from undiffuse.kinds.series.box_cox import fit_box_cox
from undiffuse.kinds.series.codec import SeriesCodec, Variable
from undiffuse.kinds.series.frequency import infer_calendar, season_of
from undiffuse.kinds.series.history import History, named_places, sheet_of
from undiffuse.kinds.series.origins import cuts, origins_between, stretch_ends, subsample
from undiffuse.kinds.series.panel import Panel
from undiffuse.kinds.series.stamps import Timestamps
from undiffuse.settings import Training

NUMBERS = ("number", "integer")
LONGEST_CONTEXT, MOST_CATEGORIES, FEWEST_WINDOWS = 1024, 64, 8
MOST_IN_A_BLOCK = 2**16
RARELY_ABSENT, OFTEN_ABSENT = 0.002, 0.2  # Shares of the times: see `_ask_about_absent`.


def _variable(column: Column, values: np.ndarray) -> Variable:
    values = values[~np.isnan(values)]
    if column.kind in NAMED or not len(values):
        return Variable(column, 0.0, 1.0)
    deviation = float(values.std()) or 1.0
    return Variable(column, float(values.mean()), deviation, signed=bool(values.min() < 0))


def _with_box_cox(codec: SeriesCodec, panel: Panel, ends: np.ndarray) -> Iterator[Variable]:
    """Yield each target with the Box-Cox transform that suits its training rows, if any."""
    length = min(LONGEST_CONTEXT, int((ends - panel.starts).max()))
    count = max(1, 2**18 // length // len(codec.targets))
    stretches = panel.windows(
        subsample(stretch_ends(panel, ends, length), count), range(-length, 0)
    )
    for variable, own in zip(codec.targets, stretches.values.swapaxes(0, 1), strict=True):
        yield replace(variable, power=fit_box_cox(own, codec.season))


def _with_changes(
    codec: SeriesCodec, panel: Panel, origins: np.ndarray, ends: np.ndarray
) -> Iterator[Variable]:
    """Yield each target with its `change` and `calm`, measured on training windows."""
    count = max(16, 2**21 // codec.context // len(codec.targets))
    values = panel.windows(
        subsample(origins, min(count, 2000)), range(-codec.context, 0), ends
    ).values
    values = codec.transformed(values)
    with warnings.catch_warnings(action="ignore"):  # NumPy warns of windows without values.
        changes = np.nanmean(abs(np.diff(values)), 2)
    for variable, own in zip(codec.targets, changes.T, strict=True):
        usual = own[own > 0] if (own > 0).any() else [1e-6 * (abs(variable.mean) or 1)]
        calm, change = np.quantile(usual, [0.1, 0.5]).tolist()
        yield replace(variable, change=change, calm=calm)


class _ColumnValues(NamedTuple):
    """A column, and its value in each row."""

    column: Column
    values: np.ndarray


def _read_columns(
    history: History, table: list[Cells], known: list[int], settings: Training
) -> tuple[list[_ColumnValues], list[_ColumnValues]]:
    """Read the columns to forecast, and the `known` ones."""
    sheet, targets, inputs = history.sheet, [], {}
    fitted = fit_columns(table, settings.types or {}, np.arange(len(sheet))) if table else []
    for cells, column in zip(table, (c for c in fitted if c.zone_of is None), strict=True):
        if cells.place in known:
            if not (column.kind in NUMBERS or 0 < len(column.categories) <= MOST_CATEGORIES):
                raise InputError(
                    f"The `known` column {column.name!r} must hold numbers, or at most "
                    f"{MOST_CATEGORIES} categories. If it holds numbers, say so with `types`."
                )
            values = history.without_markers(column, column.read(cells, table)[0])
            inputs[cells.place] = _ColumnValues(column, values)
        elif column.kind in NUMBERS:
            targets.append(_ColumnValues(column, column.read(cells, table)[0]))
        else:
            history.notices.append(
                f"Column {column.name!r} is left out, as it is read as {column.kind}. See `known`, "
                "`id` and `types`."
            )
    if not targets:
        raise InputError(f"{sheet.origin} has no column of numbers to forecast: see `types`.")
    return targets, [inputs[place] for place in known]


def _check_training_rows(
    targets: list[_ColumnValues], inputs: list[_ColumnValues], trained: np.ndarray
) -> Iterator[str]:
    """Yield a notice for each known column that is constant in the `trained` rows.

    A target without any value in those rows raises an InputError.
    """
    for column, values in targets:
        if np.isnan(values[trained]).all():
            raise InputError(
                f"Column {column.name!r} has values only in the held-out end: drop it."
            )
    for column, values in inputs:
        distinct = np.unique(values[trained])  # Among categories, an empty cell is one.
        if (len(distinct) if column.categories else np.isfinite(distinct).sum()) < 2:
            yield (
                f"The `known` column {column.name!r} never changes in training, and so tells "
                "nothing. If its empty cells mean 0, write that."
            )


def _reaches_zero(counts: np.ndarray, absent: int) -> bool:
    """Return whether the `absent` rows could be the zeros in the histogram of `counts`."""
    least = np.nanmin(counts)
    common = np.count_nonzero(counts == least) >= max(3, absent / 10)
    return bool(least == 1 or (common and 2 * least <= np.nanmedian(counts)))


def _ask_about_absent(history: History, panel: Panel, targets: list[_ColumnValues]) -> None:
    """Ask what an absent row means among counts that have no zero, as those from GROUP BY.

    The question is an error if the counts reach down to zero or many rows are absent. Otherwise, as
    for a market's volumes on holidays, it is a notice, and the rows are gaps.
    """
    spanned = int((history.stops - panel.starts).sum())
    absent = spanned - int(history.has_row.sum())
    counts = [
        each for each in targets if each.column.kind == "integer" and np.nanmin(each.values) > 0
    ]
    low = [each for each in counts if _reaches_zero(each.values, absent)]
    if not absent or not (low or len(counts) == len(targets)):
        return
    question = (
        f"Column {(low or counts)[0].column.name!r} holds whole numbers and no zero, and "
        f"{absent:,} of {spanned:,} times have no row. Do those mean zero, as after GROUP BY, or "
        'that the value is unknown? Give `absent="zero"` or `absent="gap"`.'
    )
    if absent > spanned * (RARELY_ABSENT if low else OFTEN_ABSENT):
        raise InputError(question)
    history.notices.append(f"{question} For now, they count as gaps.")


def _context(settings: Training, horizon: int, seasons: list[int], length: int) -> int:
    """Choose the context: eight short seasons, two long ones or four horizons, if data allows."""
    wanted = max(96, 4 * horizon, min(8 * seasons[0], 208), *(2 * season for season in seasons))
    most = min(2 * length // 3, length - horizon - FEWEST_WINDOWS)
    affordable = max(most, length // 3, 2)
    return settings.context or min(wanted, LONGEST_CONTEXT, affordable)


def _require_enough(origins: np.ndarray, history: History, length: int, window: int) -> None:
    if len(origins) < FEWEST_WINDOWS:
        raise InputError(
            f"{history.sheet.origin} is too short: a series has {length:,} steps to train on, and "
            f"needs about {window + FEWEST_WINDOWS}, mostly with values. Give more rows, or less "
            "`horizon`, `context` or `holdout`."
        )


def fit_codec(source: Any, settings: Training) -> tuple[SeriesCodec, History, Panel]:
    """Read a new table of series, and fit a codec to its training rows alone."""
    sheet = sheet_of(source, settings.time, settings)
    (time,) = named_places(sheet, [settings.time])
    ids, known = named_places(sheet, settings.id), named_places(sheet, settings.known)
    if len({time, *ids, *known}) < 1 + len(ids) + len(known):
        raise InputError("`time`, `id` and `known` must each name columns of their own.")
    table = [Cells(sheet, place, settings) for place in range(sheet.cells.shape[1])]
    doubts = refuse_summaries(table)
    history = History.of(Timestamps.read(table[time]), ids)
    history.notices += doubts
    calendar = infer_calendar(history.stamps, history.series, settings.absent == "zero")
    seasons = [season for season in calendar.seasons if season <= LONGEST_CONTEXT // 2]
    horizon = settings.horizon or min([*seasons, 48] if seasons else [10])
    history.assign_places(calendar, horizon, settings.absent)

    others = [cells for cells in table if cells.place not in (time, *ids)]
    targets, inputs = _read_columns(history, others, known, settings)
    if len(targets) * horizon > MOST_IN_A_BLOCK:
        raise InputError(f"`horizon` times the columns may be at most {MOST_IN_A_BLOCK:,}.")
    panel = history.panel([each.values for each in targets], [])
    if settings.absent is None:
        _ask_about_absent(history, panel, targets)
    ends = cuts(panel, settings.holdout, horizon)
    trained = history.places < ends[history.series]
    history.notices += _check_training_rows(targets, inputs, trained)
    drivers = [_variable(column, values[trained]) for column, values in inputs]
    encoded = [
        variable.as_inputs(each.values) for variable, each in zip(drivers, inputs, strict=True)
    ]
    panel = replace(panel, known=history.panel([], encoded).known)
    panel = history.without_outliers(panel, [each.column for each in targets])
    every = np.arange(len(panel.values))
    sound = (
        np.where(panel.outliers.errors, np.nan, panel.values) if panel.outliers else panel.values
    )
    sound = sound[every < ends[panel.series_of(every)]]
    variables = [_variable(each.column, x) for each, x in zip(targets, sound.T, strict=True)]

    lengths, longest = ends - panel.starts, (ends - panel.starts).argmax()
    length = int(np.median(lengths))
    _require_enough(
        origins_between(panel, panel.starts, ends, horizon, 2), history, length, horizon + 2
    )
    stop = lengths[: longest + 1].sum()
    stretch = sound[stop - min(lengths[longest], 2**14) : stop]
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
        absent=settings.absent or "gap",
    )
    codec = replace(codec, targets=[*_with_box_cox(codec, panel, ends)])
    return replace(codec, targets=[*_with_changes(codec, panel, origins, ends)]), history, panel
