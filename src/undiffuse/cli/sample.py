"""`undiffuse sample`."""

from collections import deque
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from undiffuse.cli import common
from undiffuse.settings import Sampling

DEFAULT_COUNT = 16
SOLVERS = (
    "Deterministic: deis, unipc, dpm++2m, dpm++3m, heun, ddim, euler, adaptive, calibrated. "
    "Stochastic: dpm++2m-sde, ancestral, euler-maruyama, churn, langevin."
)


def _grid(text: str | None) -> str | list[float] | None:
    """Levels if the text is a list of numbers, and otherwise a name."""
    try:
        return [float(part) for part in (text or "").split(",")]
    except ValueError:
        return text


def sample(
    source: common.ModelName,
    output: common.Samples,
    n: Annotated[
        int | None,
        Option(
            "-n", help=f"How many; {DEFAULT_COUNT}, or as many as --noise or --condition holds."
        ),
    ] = None,
    steps: Annotated[int | None, Option(help="Network calls for each sample.")] = None,
    solver: Annotated[str | None, Option(help=SOLVERS)] = None,
    grid: Annotated[
        str | None, Option(help="auto, karras, log-snr, time, or falling levels: 15,5,1,0.2.")
    ] = None,
    eta: Annotated[float | None, Option(help="How much fresh noise the solver adds.")] = None,
    gamma: Annotated[
        float | None, Option(help="For a ctm or meanflow student: the share of fresh noise.")
    ] = None,
    variance: Annotated[str | None, Option(help="For ancestral: posterior or beta.")] = None,
    tolerance: Annotated[float | None, Option(help="For adaptive: each step's error.")] = None,
    clip: Annotated[
        bool | None, Option(help="Keep each step's clean estimate in the data's range.")
    ] = None,
    label: common.Label = None,
    condition: common.Condition = None,
    given: Annotated[
        list[str] | None, Option(help="For a table: COLUMN=VALUE, once for each fixed cell.")
    ] = None,
    guidance: common.Guidance = Sampling.guidance,
    guide: common.Guide = None,
    guidance_interval: common.GuidanceInterval = None,
    noise: Annotated[
        Path | None, Option(help="Standard normal noise to start from, laid out as the output.")
    ] = None,
    compiled: Annotated[
        bool, Option("--compile", help="Compile the network first: for long runs.")
    ] = False,
    batch_size: common.BatchSize = None,
    precision: Annotated[
        str | None, Option(help="auto, bfloat16 or float32, the default but for tables.")
    ] = None,
    seed: common.Seed = Sampling.seed,
    device: common.Device = "auto",
    force: common.Force = False,
    as_json: common.Json = False,
) -> None:
    """Draw samples, in the training data's layout, type and units. A .gif shows them forming."""
    settings = common.among(locals(), Sampling) | {
        "grid": _grid(grid),
        "given": common.pairs(given, "--given"),
    }
    from undiffuse.core import processes
    from undiffuse.data.arrays import read_array
    from undiffuse.data.writers import refuse_existing
    from undiffuse.model import load

    model, starts = load(source, device=device), None if noise is None else read_array(noise)
    count = DEFAULT_COUNT if (meant := model.count(n, starts, condition)) is None else meant
    if model.caveat:
        common.say(model.caveat)
    if compiled:
        model.compile()
    with processes.sharing(model.device):
        processes.first(lambda: refuse_existing(output, force))
        if common.leading():
            _write(model, output, count, settings | {"noise": starts})
        elif output.suffix.lower() != ".gif":
            deque(model.arrays(count, noise=starts, **settings), maxlen=0)
    about = model.info()
    shape = [
        count,
        *about.get("shape", [sum(kind != "text" for kind in about.get("columns", {}).values())]),
    ]
    result = {"output": str(output), "shape": shape, "dtype": about.get("dtype")}
    common.conclude(result, as_json, f"Wrote {count:,} samples to {output}.")


def _write(model: Any, output: Path, count: int, settings: dict[str, Any]) -> None:
    from undiffuse.data import writers

    if model.codec.tabular:
        from undiffuse.tables import writers as tables

        rows = model.stream(count, style=tables.style(output, count), **settings)
        tables.write(output, common.counted("Sampling", rows, count), force=True)
    elif output.suffix.lower() == ".gif":
        writers.refuse_huge_picture(50 * count, model.codec)
        writers.write_film(output, model.frames(count, **settings), model.codec, force=True)
    else:
        batches = common.counted("Sampling", model.stream(count, **settings), count)
        writers.write(output, batches, count, model.codec, force=True)
