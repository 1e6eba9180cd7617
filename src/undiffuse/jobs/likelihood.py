"""Scoring items by their log-likelihood, and writing the scores as a table."""

import math
import warnings
from pathlib import Path
from typing import Any

from undiffuse.errors import InputError
from undiffuse.files.disk.output import refuse_existing
from undiffuse.files.tables.endings import is_table
from undiffuse.kinds import Scores, kind_of
from undiffuse.parts import ModelParts
from undiffuse.runtime import processes
from undiffuse.runtime.progress import Track
from undiffuse.settings import Scoring


def _write(path: Path, scores: Scores) -> None:
    from undiffuse.files.tables import formats  # It waits for pandas.

    table, style = scores.to_frame(), formats.output_format(path, len(scores)).style
    texts = [table.columns, *(cells for _, cells in table.select_dtypes(exclude="number").items())]
    if style == "text" and any(each.astype(str).str.startswith("=").any() for each in texts):
        warnings.warn(
            f"{path} has text that starts with =. For a spreadsheet, write .xlsx.", stacklevel=2
        )
    if style == "text":  # An unknown error reads "nan", and is no empty cell.
        table["std_error"] = [*map(str, scores.std_error)]
    formats.write(path, [table])


def write_scores(
    model: ModelParts, data: Any, settings: Scoring, output: Path | None, force: bool, track: Track
) -> dict[str, Any]:
    """Write each item's score to any `output`, and return the means. Processes share the work."""
    if output and not is_table(output):
        raise InputError(f"Scores are written as a table: end {output} in .csv, .xlsx or .parquet.")
    with processes.sharing(model.device):
        if output:
            processes.first(lambda: refuse_existing(output, force))
        scores = Scores.join(
            list(track(*kind_of(model, settings).ability("likelihood")(model, data, settings)))
        )
    if output and processes.team.rank == 0:
        _write(output, scores)
    error = math.sqrt((scores.std_error**2).sum()) / len(scores)
    return {
        "method": scores.method,
        "items": len(scores),
        "log_density": scores.log_density.mean(),
        "bits_per_dim": scores.bits_per_dim.mean(),
        "std_error": None if math.isnan(error) else error,
        "terms": {name: bits.mean() for name, bits in scores.terms.items()},
    }
