"""The commands that make a model: `train`, `distill`, `calibrate` and `export`."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit

from undiffuse.cli import console
from undiffuse.cli.arguments import Json, ModelFolder, ModelName, output
from undiffuse.cli.flags import command
from undiffuse.errors import Interrupted
from undiffuse.runtime.progress import Reporter, follow, track, tracking
from undiffuse.settings import Calibrating, Distilling, Exporting, Placing, Training, Writing

if TYPE_CHECKING:
    from undiffuse.jobs.run import Run

DATA = (
    "A folder of images or stacks; a table; a TIFF, NetCDF, Zarr, NIfTI, .npy, .npz, HDF5 or IDX "
    "file; or digits or moons."
)


def _carry_out(run: "Run", title: str, as_json: bool) -> None:
    """Train to the end with a progress bar, and print the outcome."""
    from undiffuse.jobs.journal import closing_notices
    from undiffuse.parts.info import info

    console.say(run.task.opening, *run.notices)
    try:
        with Reporter(title) as reporter:
            model = run.carry_out(
                lambda step: reporter.report(step.progress, run.status), may_throttle=True
            )
    except Interrupted as stop:
        console.say(str(stop))
        raise Exit(128 + stop.signal) from None  # As a shell gives for the signal.
    folder = run.checkpointer.path
    report = model.config.training
    reference = "the data" if report.get("compared_with_data") else "the teacher's samples"
    for row in report.get("comparison", ()):
        console.say(
            f"Distance from {reference} at --steps {row['steps']}: "
            f"{row['student']:.3f}, against {row['teacher']:.3f} for the teacher's solver."
        )
    effort = f"{report['iterations']:,} iterations in {report['seconds']:.0f} s"
    message = f"Saved the model in {folder}, after {effort}."
    if run.checkpointer.complete:
        message = f"{folder} is complete already."
    console.conclude(
        {"output": str(folder)} | info(model), as_json, *closing_notices(report), message
    )


@command()
def train(
    data: Annotated[str, Argument(help=DATA)],
    output: ModelFolder,
    settings: Training,
    as_json: Json = False,
) -> None:
    """Train a model. Settings that are left out are chosen from the data and the time budget."""
    started = time.monotonic()
    from undiffuse.jobs.train import training

    with tracking("Preparing"):
        run = training(data, output, settings, started, track)
    _carry_out(run, "Training", as_json)


@command()
def distill(
    source: ModelName,
    output: ModelFolder,
    settings: Distilling,
    data: Annotated[
        str | None, Argument(help="The teacher's data, which makes a better student.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Distil a one- or two-step generator from a model."""
    started = time.monotonic()
    from undiffuse.jobs.distill import distillation

    console.say("Preparing what the student starts from, and is measured against.")
    with tracking("Preparing"):
        run = distillation(source, data, output, settings, started)
    _carry_out(run, "Distilling", as_json)


@command()
def calibrate(
    source: ModelName,
    output: ModelFolder,
    settings: Calibrating,
    placing: Placing,
    writing: Writing,
    as_json: Json = False,
) -> None:
    """Fit a few-step solver to a model. It needs no data, and changes no weights."""
    started = time.monotonic()
    from undiffuse.jobs.calibrate import Calibrator
    from undiffuse.jobs.loading import open_model
    from undiffuse.sampling.shortcuts import Shortcuts
    from undiffuse.storage.folder import check_destination, save_folder

    check_destination(output, writing.force)
    calibrator = Calibrator(open_model(source, placing.device), settings, started)
    follow("Calibrating", calibrator)
    model = calibrator.finish()
    save_folder(output, model, force=True)
    entry = model.config.calibrations[-1]
    verdict = "will use it" if entry["used"] else "will not use it, as it loses"
    taken = str(Shortcuts(**entry["shortcuts"]))
    faster = f"It is {entry['speed_up']:.2f} times as fast, by {taken}. " if taken else ""
    message = (
        f"Error on {entry['held_out_noises']} unseen noises: {entry['error']:.4f} calibrated, "
        f"{entry['standard_error']:.4f} with the best standard solver "
        f"({entry['standard_solver']}). {faster}Saved the model in {output}; "
        f"sample --steps {settings.steps} {verdict}."
    )
    console.conclude({"output": str(output)} | entry, as_json, message)


@command()
def export(
    source: Annotated[
        str,
        Argument(
            metavar="MODEL", help="The folder of a LoRA, a fine-tuned checkpoint or a student."
        ),
    ],
    output: Annotated[
        Path, output("The folder to write for diffusers, or a student's .onnx file.")
    ],
    settings: Exporting,
    as_json: Json = False,
) -> None:
    """Export a LoRA or a fine-tuned checkpoint for diffusers, or a student to ONNX."""
    from undiffuse.jobs import export as job
    from undiffuse.jobs.loading import open_model

    inputs = job.export(open_model(source, "cpu"), output, settings)
    shapes = "; ".join(f"{name} {shape}" for name, shape in inputs.items())
    use = f"which takes for each item: {shapes}" if inputs else "for diffusers"
    result = {"output": str(output), "inputs": inputs}
    console.conclude(result, as_json, f"Wrote {output}, {use}.")


COMMANDS = train, distill, calibrate, export
