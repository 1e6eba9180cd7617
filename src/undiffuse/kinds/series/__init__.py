"""Time series in a table: probabilistic forecasts, imputation and synthetic windows.

A model is a linear forecaster (`linear`) and a diffusion model of its errors (`framing`). Each
column may first get a Box-Cox transform (`box_cox`). The forecaster is a structural model of
levels, trends and seasons (`structure`), to which long series add ridge regressions. Training ends
by calibrating the intervals' width (`inflation`). Gaps are sampled, and then conditioned on the
known values nearby (`imputation`).

The modules share these words. A *target* is a column to forecast. A *block* is `horizon` steps of
all targets, and its *origin* is its first step. A *window* is a block with the `context` before it
and some steps after it. *Drivers* are the calendar's features and the known columns. A *slot* is a
time at which values are expected, and a *place* is a row of the `Panel` that holds all series. A
*path* is one sampled block. *Wall* times are local, and *universal* times are UTC.
"""

from undiffuse.kinds.series.kind import SeriesKind

KIND = SeriesKind()
