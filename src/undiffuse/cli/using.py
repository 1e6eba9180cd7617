"""The commands that make items: sample, denoise, fill, restore, forecast and interpolate."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from undiffuse.cli import console
from undiffuse.cli.arguments import FOR_TABLES, ItemsFile, ItemsName, Json, ModelName, output
from undiffuse.cli.flags import command
from undiffuse.errors import InputError
from undiffuse.runtime.progress import track, tracking
from undiffuse.settings import (
    Denoising,
    Encoding,
    Filling,
    Forecasting,
    Placing,
    Reading,
    Restoring,
    Sampling,
    Writing,
)

if TYPE_CHECKING:
    from undiffuse.parts import ModelParts

Uncertainty = Annotated[
    Path | None, Option(help="Also write each value's posterior standard deviation to this file.")
]


def _refuse_unread(model: "ModelParts", data: str, key: str | None) -> None:
    """Refuse to overwrite a file that holds variables that the model does not read.

    The model reads those that `key` names, or else those that it was trained on.
    """
    from undiffuse.files.disk.output import refuse_unread
    from undiffuse.files.metadata.record import Metadata

    stored = model.config.origin.get("metadata")
    learned = Metadata.from_stored(stored).variables if stored else ()
    names = key.split(",") if key else [each.name for each in learned if each.name]
    refuse_unread(Path(data), map(str.strip, names))


def _outputs(writing: Writing, **wanted: Path | None) -> dict[str, Path]:
    """Return the outputs that were asked for, by name, if each may be written."""
    from undiffuse.files.disk.output import refuse_existing

    paths = {name: path for name, path in wanted.items() if path}
    if len({path.resolve() for path in paths.values()}) < len(paths):
        raise InputError("Each output needs a name of its own.")
    for path in paths.values():
        refuse_existing(path, writing.force)
    return paths


@command(without=["style", "wrap", "reward", "particles"])
def sample(
    source: ModelName,
    output: ItemsFile,
    settings: Sampling,
    placing: Placing,
    writing: Writing,
    compiled: Annotated[
        bool, Option("--compile", help="Compile the network first, for a long job.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Draw samples, usually 16, in the data's layout and units. A .gif shows them forming."""
    from undiffuse.jobs.loading import open_model
    from undiffuse.jobs.sample import write_samples
    from undiffuse.model import Model

    model = Model.of(open_model(source, placing.device))
    if compiled:
        model.compile()
    with tracking("Sampling"):
        written = write_samples(model, settings, output, writing.force)
    count = written["shape"][0] * (settings.draws or 1)
    message = f"Wrote {count:,} sample{'s' * (count > 1)} to {output}."
    console.conclude({"output": str(output)} | written, as_json, message)


@command(without=[*FOR_TABLES, "uncertainty"])
def denoise(
    source: ModelName,
    data: ItemsName,
    output: ItemsFile,
    settings: Denoising,
    placing: Placing,
    writing: Writing,
    samples: Annotated[
        Path | None, Option(help="Also write posterior samples to this file.")
    ] = None,
    uncertainty: Uncertainty = None,
    as_json: Json = False,
) -> None:
    """Remove noise from data. Write the posterior mean, and estimate the error that is left."""
    if settings.draws not in (None, 1) and not samples:
        raise InputError("--draws counts the samples that --samples writes: give both.")
    from undiffuse.model import load

    paths = _outputs(writing, mean=output, samples=samples, uncertainty=uncertainty)
    draws = (settings.draws or 1) if samples else None
    settings = replace(settings, draws=draws, uncertainty=bool(uncertainty))
    model = load(source, device=placing.device)
    job = model.denoising(data, **vars(settings))
    _refuse_unread(model, data, settings.key)
    console.say(*job.notices)
    with tracking("Denoising"):
        job.write(paths, track)
    doubt = job.doubt()
    error = None if doubt else job.error()
    result = {"output": str(output), "noise_std": job.noise_std, "rms_error": error, "doubt": doubt}
    verdict = f"No estimate of the error left is given, as {doubt}."
    if not doubt:
        verdict = f"SURE puts the RMS error left at {error:.4g}."
    message = f"Wrote {output}, from noise of {job.noise_std:.4g}. {verdict}"
    console.conclude(result | {"warnings": job.notices}, as_json, message)


@command(without=["uncertainty"])
def fill(
    source: ModelName,
    data: ItemsName,
    output: ItemsFile,
    settings: Filling,
    placing: Placing,
    writing: Writing,
    uncertainty: Uncertainty = None,
    as_json: Json = False,
) -> None:
    """Fill in masked or missing values (inpainting). Without --draws, a table gets best guesses."""
    from undiffuse.jobs.loading import open_model
    from undiffuse.kinds import kind_of

    paths = _outputs(writing, values=output, uncertainty=uncertainty)
    settings = replace(settings, uncertainty=bool(uncertainty))
    model = open_model(source, placing.device)
    job = kind_of(model, settings).ability("fill")(model, data, settings)
    _refuse_unread(model, data, settings.key)
    console.say(*job.notices)
    with tracking("Filling"):
        job.write(paths, track)
    counts = {"items": job.count, "draws": settings.draws or 1, "filled": job.filled}
    message = f"Filled {job.filled:,} values, and wrote {output}."
    console.conclude({"output": str(output)} | counts, as_json, message)


@command(without=[*FOR_TABLES, "uncertainty", "size"])
def restore(
    source: ModelName,
    data: Annotated[str, Argument(help="The measurements: a file, or a folder of them.")],
    output: ItemsFile,
    settings: Restoring,
    placing: Placing,
    writing: Writing,
    uncertainty: Uncertainty = None,
    as_json: Json = False,
) -> None:
    """Deblur, enlarge, or reconstruct MRI or tomography. Write the posterior mean, or --draws."""
    from undiffuse.jobs.loading import open_model
    from undiffuse.kinds import kind_of

    paths = _outputs(writing, values=output, uncertainty=uncertainty)
    mean = not settings.draws if settings.mean is None else settings.mean
    settings = replace(settings, mean=mean, uncertainty=bool(uncertainty))
    model = open_model(source, placing.device)
    job = kind_of(model, settings).ability("restore")(model, data, None, settings)
    _refuse_unread(model, data, settings.key)
    console.say(*job.notices)
    with tracking("Restoring"):
        job.write(paths)
    draws = None if mean else settings.draws or 1
    result = {"output": str(output), "items": job.count, "draws": draws, "noise_std": job.noise_std}
    what = f"{draws:,} draw{'s' * (draws > 1)}" if draws else "the posterior mean"
    noise = f"noise of {job.noise_std:.4g}" + " and photon noise" * bool(settings.noise_gain)
    console.conclude(result, as_json, f"Wrote {what} of each item to {output}, given {noise}.")


@command(without=["axes"])
def forecast(
    source: ModelName,
    data: Annotated[str, Argument(help="The history: a table with the model's columns.")],
    output: Annotated[Path, output("The output: .csv, .parquet, .xlsx, or .png for a fan chart.")],
    settings: Forecasting,
    placing: Placing,
    writing: Writing,
    as_json: Json = False,
) -> None:
    """Forecast time series, as quantiles or as sample paths."""
    from undiffuse.files.disk.output import note_unread, refuse_existing
    from undiffuse.jobs.loading import open_model
    from undiffuse.kinds import kind_of

    note_unread(Path(data), ["the history"])
    refuse_existing(output, writing.force)
    model = open_model(source, placing.device)
    job = kind_of(model, settings).ability("forecast")(model, data, settings)
    with tracking("Forecasting"):
        job.write(output, track)
    counts = {"series": job.count, "horizon": job.horizon, "paths": job.paths}
    message = f"Forecast {job.horizon:,} steps of {job.count:,} series, and wrote {output}."
    console.conclude({"output": str(output)} | counts, as_json, *job.notices, message)


@command(without=FOR_TABLES)
def interpolate(
    source: ModelName,
    data: ItemsName,
    output: ItemsFile,
    settings: Encoding,
    reading: Reading,
    placing: Placing,
    writing: Writing,
    items: Annotated[tuple[int, int], Option(help="The indices of two items in DATA.")] = (0, 1),
    n: Annotated[int, Option("-n", help="The number of items, with both ends.")] = 8,
    as_json: Json = False,
) -> None:
    """Interpolate between two items. The path runs through the noises that encode them."""
    from undiffuse.files.disk.output import refuse_existing
    from undiffuse.jobs.interpolate import between, two_items
    from undiffuse.jobs.sample import write_samples
    from undiffuse.model import load

    if output.suffix.lower() == ".gif":
        raise InputError("Only sample writes a .gif: write .png, .npy, .tif or a folder.")
    refuse_existing(output, writing.force)
    model = load(source, device=placing.device)
    first, second = two_items(model, data, reading, items)
    sampling = between(model, first, second, n, settings)
    with tracking("Decoding"):
        written = write_samples(model, sampling, output, writing.force)
    console.conclude(
        {"output": str(output), "shape": written["shape"]}, as_json, f"Wrote {output}."
    )


COMMANDS = sample, denoise, fill, restore, forecast, interpolate
