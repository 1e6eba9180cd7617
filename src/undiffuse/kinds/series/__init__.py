"""Series in a table: forecasts, filled gaps and synthetic windows."""

from undiffuse.kinds.series.kind import SeriesKind

KIND = SeriesKind()
