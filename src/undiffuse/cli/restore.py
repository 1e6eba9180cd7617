"""`undiffuse denoise` and `undiffuse fill`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from undiffuse.cli import common
from undiffuse.errors import InputError
from undiffuse.settings import Denoising, Filling

Label = Annotated[str | None, Option(help="The class that the items belong to.")]


def denoise(
    source: common.ModelName,
    data: common.Data,
    output: common.Samples,
    noise_std: Annotated[
        str | None, Option(help="A number, one for each channel, or auto; by default the model's.")
    ] = None,
    samples: Annotated[Path | None, Option(help="Also write posterior samples here.")] = None,
    draws: Annotated[int, Option(help="How many of those for each item, one after another.")] = 1,
    uncertainty: Annotated[
        Path | None, Option(help="Also write each value's posterior deviation here.")
    ] = None,
    label: Label = None,
    key: common.Key = None,
    batch_size: common.BatchSize = None,
    seed: common.Seed = Denoising.seed,
    device: common.Device = "auto",
    force: common.Force = False,
    as_json: common.Json = False,
) -> None:
    """Remove noise: write the posterior mean, and estimate the error that is left."""
    if draws != 1 and not samples:
        raise InputError("--draws counts the samples that --samples writes: give both.")
    extras: dict[str, Any] = {"draws": draws if samples else None, "uncertainty": bool(uncertainty)}
    settings = Denoising(**common.among(locals(), Denoising) | extras)
    from undiffuse.data.results import Results
    from undiffuse.model import load
    from undiffuse.model.denoising import Denoise

    paths = {"mean": output, "samples": samples, "uncertainty": uncertainty}
    results = Results({name: path for name, path in paths.items() if path}, force)
    model = load(source, device=device)
    job = Denoise(model, data, settings)
    items = job.frames.items
    for notice in job.notices:
        common.say(notice)
    batches = common.counted("Denoising", job, len(items), lambda batch: batch.mean)
    results.write(map(vars, batches), items, model.codec)
    result = {"output": str(output), "noise_std": job.noise_std, "rms_error": job.error()}
    message = (
        f"Wrote {output}. SURE puts the RMS error left at {result['rms_error']:.4g}, from noise of "
        f"{job.noise_std:.4g}; it is optimistic on items that the model was trained on."
    )
    common.conclude(result | {"warnings": job.notices}, as_json, message)


@common.reads
def fill(
    source: common.ModelName,
    data: common.Data,
    output: common.Samples,
    mask: Annotated[
        Path | None, Option(help="Nonzero where to fill, for all items or each. NaN is filled too.")
    ] = None,
    draws: Annotated[
        int | None, Option(help="Samples for each item. Without it, a table gets best guesses.")
    ] = None,
    steps: Annotated[int | None, Option(help="Network calls, each with backward passes.")] = None,
    label: Label = None,
    batch_size: common.BatchSize = None,
    seed: common.Seed = Filling.seed,
    device: common.Device = "auto",
    force: common.Force = False,
    as_json: common.Json = False,
    **reading: Any,
) -> None:
    """Fill masked, NaN or empty values from the rest, which stay exactly as they are."""
    settings = Filling(**common.among(locals(), Filling))
    from undiffuse.data.results import Results
    from undiffuse.model import load
    from undiffuse.model.filling import Fill

    model = load(source, device=device)
    if model.codec.tabular:
        return _impute(model, data, output, mask, settings, force, as_json)
    results = Results({"samples": output}, force)
    job = Fill(model, data, mask, settings)
    for notice in job.notices:
        common.say(notice)
    batches = common.counted("Filling", job, len(items := job.frames.items))
    results.write(({"samples": batch} for batch in batches), items, model.codec)
    _filled(output, len(items), settings, job.filled, as_json)


def _impute(
    model: Any, data: str, output: Path, mask: Any, settings: Filling, force: bool, as_json: bool
) -> None:
    from undiffuse.data.writers import refuse_existing
    from undiffuse.model.imputation import Imputation
    from undiffuse.tables import writers

    refuse_existing(output, force)
    job = Imputation(model, data, mask, settings)
    style = writers.style(output, len(job.rows) * (settings.draws or 1))
    for notice in job.notices:
        common.say(notice)
    batches = list(common.counted("Filling", job, int(job.gaps.any(1).sum())))
    writers.write(output, [job.table(batches, style)], force, job.rows.sheet.dialect)
    _filled(output, len(job.rows), settings, job.filled, as_json)


def _filled(output: Path, items: int, settings: Filling, filled: int, as_json: bool) -> None:
    result = {"output": str(output), "items": items, "draws": settings.draws or 1, "filled": filled}
    common.conclude(result, as_json, f"Filled {filled:,} values, and wrote {output}.")
