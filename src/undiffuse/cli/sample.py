"""`undiffuse sample`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from undiffuse.cli import common
from undiffuse.settings import Sampling

DEFAULT_COUNT = 16


def sample(
    source: common.ModelName,
    output: Annotated[
        Path, Option("--output", "-o", help=".png (a grid), .npy, .tif, .csv, or a folder.")
    ],
    n: Annotated[
        int | None, Option("-n", help=f"How many; {DEFAULT_COUNT}, or as many as --noise holds.")
    ] = None,
    steps: Annotated[int | None, Option(help="Network calls for each sample.")] = None,
    solver: Annotated[str | None, Option(help="dpm++2m-sde, dpm++2m, ddim or ancestral.")] = None,
    grid: Annotated[str | None, Option(help="Spacing of levels: karras, log-snr or time.")] = None,
    variance: Annotated[str | None, Option(help="For ancestral: posterior or beta.")] = None,
    clip: Annotated[
        bool | None, Option(help="Keep each step's clean estimate in the data's range.")
    ] = None,
    label: Annotated[str | None, Option(help="The class to draw from.")] = None,
    noise: Annotated[
        Path | None, Option(help="Standard normal noise to start from, laid out as the output.")
    ] = None,
    batch_size: common.BatchSize = None,
    precision: common.Precision = Sampling.precision,
    seed: common.Seed = Sampling.seed,
    device: common.Device = "auto",
    force: common.Force = False,
    as_json: common.Json = False,
) -> None:
    """Draw samples, in the training data's layout, type and units."""
    settings = common.among(locals(), Sampling)
    from undiffuse.data.arrays import read_array
    from undiffuse.data.writers import refuse_existing, write
    from undiffuse.model import load

    refuse_existing(output, force)
    model, starts = load(source, device=device), None if noise is None else read_array(noise)
    count = n if n is not None else DEFAULT_COUNT if starts is None else len(starts)

    def batches() -> Iterator[Any]:
        with common.progress_bar("Sampling") as update:
            done = 0
            for batch in model.stream(count, noise=starts, **settings):
                done += len(batch)
                update(done / count, f"{done:,} of {count:,}")
                yield batch

    write(output, batches(), count, model.codec, force)
    result = {
        "output": str(output),
        "shape": [count, *model.codec.shape],
        "dtype": model.codec.dtype,
    }
    common.conclude(result, as_json, f"Wrote {count:,} samples to {output}.")
