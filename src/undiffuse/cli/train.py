"""`undiffuse train`."""

import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from undiffuse.cli import common
from undiffuse.settings import DEFAULT_MINUTES, Training

DATA = "An image folder, a TIFF, .npy, .npz, HDF5 or IDX file, or digits or moons."


def train(
    data: Annotated[str, Argument(help=DATA)],
    output: Annotated[Path, Option("--output", "-o", help="The model folder to write.")],
    minutes: Annotated[
        float | None, Option(help=f"Wall-clock time; {DEFAULT_MINUTES:g} without --iterations.")
    ] = None,
    iterations: Annotated[int | None, Option(help="Updates; reproducible with --seed.")] = None,
    labels: Annotated[
        str | None, Option(help="A file of classes, an array's name in DATA, or none.")
    ] = None,
    size: Annotated[int | None, Option(help="Resize each item's centre to this side.")] = None,
    crop: Annotated[int | None, Option(help="Train on random crops of this side.")] = None,
    key: common.Key = None,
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
    objective: Annotated[
        str, Option(help="edm, ddpm, score, flow, elbo or hyvarinen.")
    ] = Training.objective,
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
    network: Annotated[str, Option(help="auto, unet or mlp.")] = "auto",
    width: Annotated[int | None, Option(help="The network's width.")] = None,
    batch_size: common.BatchSize = None,
    learning_rate: Annotated[float | None, Option(help="Adam's; Muon's follows.")] = None,
    precision: common.Precision = Training.precision,
    seed: common.Seed = Training.seed,
    device: common.Device = Training.device,
    force: common.Force = False,
    as_json: common.Json = False,
) -> None:
    """Train a model. Whatever is not given is worked out from the data and the time."""
    settings, started = Training(**common.among(locals(), Training)), time.monotonic()
    from undiffuse.workflows.train import Run, notices

    run = Run(
        data,
        output,
        settings,
        labels=labels,
        clean=clean,
        network=network,
        force=force,
        started=started,
    )
    about = run.model.info()
    common.say(
        f"{len(run.feed.items):,} items of shape {tuple(about['shape'])}, {about['dtype']}, "
        f"{len(about['classes']) or 'no'} classes; {about['network']} of "
        f"{about['parameters']:,} parameters on {run.model.device}."
    )
    if noise := run.feed.codec.noise:
        common.say(f"Noise: {noise}.")
    for notice in run.feed.notices:
        common.say(notice)
    with common.progress_bar("Training") as update:
        for step in run:
            last = run.history[-1] if run.history else {}
            losses = (
                f", {k.replace('_', ' ')} {v:.4f}" for k, v in last.items() if v and "loss" in k
            )
            update(step.progress, f"iteration {step.iteration}{''.join(losses)}")
    model = run.finish()
    report = model.config.training
    for notice in notices(report):
        common.say(notice)
    message = (
        f"Saved {output} after {report['iterations']:,} iterations in {report['seconds']:.0f} s."
    )
    common.conclude({"output": str(output)} | model.info(), as_json, message)
