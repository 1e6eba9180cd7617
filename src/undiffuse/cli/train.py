"""`undiffuse train`."""

import time
from typing import Annotated, Any

from typer import Argument, Option

from undiffuse.cli import common, running
from undiffuse.settings import Training

DATA = "An image folder, a table, a TIFF, .npy, .npz, HDF5 or IDX file, or digits or moons."
TYPES = "COLUMN=KIND, for each: number, integer, date, category, identifier, or text (left out)."
OBJECTIVES = (
    "edm (the default), ddpm, score, flow, elbo or hyvarinen. "
    "For a few-step generator: consistency, continuous or meanflow."
)


@common.reads
def train(
    data: Annotated[str, Argument(help=DATA)],
    output: running.Folder,
    minutes: running.Minutes = None,
    iterations: running.Iterations = None,
    labels: running.Labels = None,
    condition: common.Condition = None,
    size: Annotated[int | None, Option(help="Resize each item's centre to this side.")] = None,
    crop: Annotated[int | None, Option(help="Train on random crops of this side.")] = None,
    channel_axis: Annotated[
        str, Option(help="The axis of DATA that holds channels, or none.")
    ] = str(Training.channel_axis),
    clip: Annotated[
        bool | None, Option(help="Keep samples in the data's range; on for unsigned integers.")
    ] = None,
    holdout: Annotated[
        float | None, Option(help="The share kept for validation; a tenth, up to 1,000 items.")
    ] = None,
    noise_std: Annotated[
        str | None,
        Option(help="DATA is noisy: a deviation, one for each channel (3,5,4), or auto."),
    ] = None,
    noise_gain: Annotated[
        str | None, Option(help="A camera's noise: the variance gained per unit of value, or auto.")
    ] = None,
    noise_offset: Annotated[
        float, Option(help="A camera's dark value, at which --noise-std holds.")
    ] = Training.noise_offset,
    clean: Annotated[
        str | None, Option(help="A few clean items, to teach what the noise hides.")
    ] = None,
    types: Annotated[list[str] | None, Option(help=TYPES)] = None,
    objective: Annotated[str | None, Option(help=OBJECTIVES)] = None,
    head: Annotated[
        str | None, Option(help="edm, bounded, noise, clean, score, velocity or v.")
    ] = None,
    schedule: Annotated[
        str | None, Option(help="ve, vp, cosine, linear, ddpm, ddpm-cosine, or a file of betas.")
    ] = None,
    levels: Annotated[str | None, Option(help="log-normal, log-uniform or uniform.")] = None,
    weighting: Annotated[
        str | None, Option(help="Whose error counts: noise, clean, score, velocity or v.")
    ] = None,
    network: Annotated[
        str, Option(help="auto, unet, mlp, transformer, unet-large, transformer-large.")
    ] = "auto",
    periodic: Annotated[
        bool, Option("--periodic", help="The grid wraps around at its edges.")
    ] = False,
    width: Annotated[int | None, Option(help="The network's width.")] = None,
    compile: Annotated[
        bool | None, Option(help="Compile the network; on by default for long runs on CUDA.")
    ] = None,
    init: running.Init = None,
    resume: running.Resume = False,
    checkpoint_seconds: running.CheckpointSeconds = Training.checkpoint_seconds,
    accumulate: running.Accumulate = Training.accumulate,
    tensorboard: running.Tensorboard = False,
    batch_size: common.BatchSize = None,
    learning_rate: running.LearningRate = None,
    precision: common.Precision = Training.precision,
    seed: common.Seed = Training.seed,
    device: common.Device = Training.device,
    force: common.Force = False,
    as_json: common.Json = False,
    **reading: Any,
) -> None:
    """Train a model. Whatever is not given is worked out from the data and the time."""
    given: dict[str, Any] = common.among(locals(), Training) | {
        "types": common.pairs(types, "--types")
    }
    settings, started = Training(**given), time.monotonic()
    from undiffuse.workflows.train import TrainingRun

    run = TrainingRun(
        data,
        output,
        settings,
        labels=labels,
        clean=clean,
        network=network,
        force=force,
        resume=resume,
        started=started,
    )
    about = run.model.info()
    if columns := about.get("columns"):
        kind = "rows of " + ", ".join(f"{name} ({kind})" for name, kind in columns.items())
    else:
        classes = len(about["classes"]) or "no"
        kind = f"items of shape {tuple(about['shape'])}, {about['dtype']}, {classes} classes"
    common.say(
        f"{len(run.feed.items):,} {kind}; {about['network']} of {about['parameters']:,} "
        f"parameters on {run.model.device}."
    )
    if noise := run.feed.codec.noise:
        common.say(f"Noise: {noise}.")
    running.follow(run, "Training", as_json)
