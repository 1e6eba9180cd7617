"""`undiffuse likelihood`."""

import csv
import math
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from undiffuse.cli import common
from undiffuse.errors import InputError
from undiffuse.settings import Scoring


def _write(path: Path, scores: Any) -> None:
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["item", "log_density", "bits_per_dim", "std_error"])
        columns = scores.log_density, scores.bits_per_dim, scores.std_error
        table.writerows(zip(range(len(columns[0])), *columns, strict=True))


@common.reads
def likelihood(
    source: common.ModelName,
    data: common.Data,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A .csv with a row for each item.")
    ] = None,
    method: Annotated[
        str | None, Option(help="ode or elbo; by default elbo for integers and ode otherwise.")
    ] = None,
    steps: Annotated[int | None, Option(help="For elbo: levels tried for each item.")] = None,
    variance: Annotated[str | None, Option(help="For DDPM's elbo: beta or posterior.")] = None,
    probes: Annotated[int | None, Option(help="For ode: probes of the divergence.")] = None,
    tolerance: Annotated[float | None, Option(help="For ode: each step's error.")] = None,
    label: Annotated[str | None, Option(help="Score as members of this class.")] = None,
    condition: common.Condition = None,
    batch_size: common.BatchSize = None,
    seed: common.Seed = Scoring.seed,
    device: common.Device = "auto",
    force: common.Force = False,
    as_json: common.Json = False,
    **reading: Any,
) -> None:
    """Score each item by its log-density, in nats in the data's units and in bits/dim."""
    settings = common.among(locals(), Scoring)
    from undiffuse.core import processes
    from undiffuse.data.writers import refuse_existing, staged
    from undiffuse.model import Scores, load

    if output and output.suffix.lower() != ".csv":
        raise InputError(f"Scores are written as a table: end {output} in .csv.")
    model = load(source, device=device)
    with processes.sharing(model.device):
        processes.first(lambda: refuse_existing(output, force) if output else None)
        items = model.read(data, Scoring(**settings))
        batches = model.scores(items, **settings)
        parts = [*common.counted("Scoring", batches, len(items), lambda each: each.std_error)]
    scores = Scores.join(parts)
    if output and common.leading():
        with staged(output) as scratch:
            _write(scratch, scores)
    error = math.sqrt((scores.std_error**2).sum()) / len(items)
    result = {
        "method": scores.method,
        "items": len(items),
        "log_density": scores.log_density.mean(),
        "bits_per_dim": scores.bits_per_dim.mean(),
        "std_error": None if math.isnan(error) else error,
        "terms": {name: bits.mean() for name, bits in scores.terms.items()},
    }
    terms = ", ".join(f"{name} {bits.mean():.4g}" for name, bits in scores.terms.items())
    message = (
        f"Mean of {len(items):,} items, by {scores.method}: {result['log_density']:.4f} ± "
        f"{error:.2g} nats, {result['bits_per_dim']:.4f} bits/dim{f' ({terms})' if terms else ''}."
    )
    common.conclude(result, as_json, message)
