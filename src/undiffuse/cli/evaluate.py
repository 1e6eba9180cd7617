"""`undiffuse evaluate`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from undiffuse.cli import common
from undiffuse.settings import Evaluating


@common.reads
def evaluate(
    source: common.ModelName,
    data: Annotated[str, Argument(help="The training data, whose held-out items are found again.")],
    output: Annotated[
        Path | None, Option("--output", "-o", help="The .html page to write.")
    ] = None,
    n: Annotated[int | None, Option("-n", help="The most samples to compare.")] = None,
    steps: Annotated[int | None, Option(help="Network calls for each sample.")] = None,
    target: Annotated[str | None, Option(help="A table's column, to measure utility for.")] = None,
    batch_size: common.BatchSize = None,
    seed: common.Seed = Evaluating.seed,
    device: common.Device = "auto",
    force: common.Force = False,
    as_json: common.Json = False,
    **reading: Any,
) -> None:
    """Say whether a model is any good, whether it copies, and what to try next."""
    settings = Evaluating(**common.among(locals(), Evaluating))
    from undiffuse.evaluation.report import Report
    from undiffuse.model import load

    report = Report(load(source, device=device), data, output, settings, force)
    with common.progress_bar("Evaluating") as update:
        for share, title in report:
            update(share, title)
    result = report.finish()
    lines = result["verdict"], *result["advice"], *[f"Wrote {output}."] * bool(output)
    common.conclude(result, as_json, "\n".join(lines))
