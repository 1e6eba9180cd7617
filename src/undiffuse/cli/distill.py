"""`undiffuse distill` and `undiffuse export`."""

import time
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from undiffuse.cli import common, running
from undiffuse.settings import Distilling

METHODS = "vsd, kd, progressive, consistency, continuous, ctm or meanflow."


@common.reads
def distill(
    source: common.ModelName,
    output: running.Folder,
    data: Annotated[
        str | None, Argument(help="The teacher's data. Without it, its samples stand in.")
    ] = None,
    method: Annotated[str, Option(help=METHODS)] = Distilling.method,
    steps: Annotated[
        int | None, Option(help="For vsd and progressive: the calls to train for.")
    ] = None,
    minutes: running.Minutes = None,
    iterations: running.Iterations = None,
    labels: running.Labels = None,
    condition: common.Condition = None,
    guidance: common.Guidance = Distilling.guidance,
    guide: common.Guide = None,
    guidance_interval: common.GuidanceInterval = None,
    init: running.Init = None,
    resume: running.Resume = False,
    checkpoint_seconds: running.CheckpointSeconds = Distilling.checkpoint_seconds,
    accumulate: running.Accumulate = Distilling.accumulate,
    tensorboard: running.Tensorboard = False,
    batch_size: common.BatchSize = None,
    learning_rate: running.LearningRate = None,
    precision: common.Precision = Distilling.precision,
    seed: common.Seed = Distilling.seed,
    device: common.Device = Distilling.device,
    force: common.Force = False,
    as_json: common.Json = False,
    **reading: Any,
) -> None:
    """Make a student that samples in one or two network calls."""
    settings, started = Distilling(**common.among(locals(), Distilling)), time.monotonic()
    from undiffuse.model import load
    from undiffuse.workflows.distill import Distillation, refuse_own_folder

    refuse_own_folder(output, source, guide)
    teacher = load(source, device=device)
    common.say(f"Sampling the teacher on {teacher.device}, to measure the student against it.")
    run = Distillation(
        teacher, data, output, settings, labels=labels, force=force, resume=resume, started=started
    )
    running.follow(run, "Distilling", as_json)


def export(
    source: Annotated[str, Argument(metavar="STUDENT", help="A few-step generator's folder.")],
    output: Annotated[Path, Option("--output", "-o", help="The .onnx file to write.")],
    steps: Annotated[int | None, Option(help="Network calls for each sample.")] = None,
    force: common.Force = False,
    as_json: common.Json = False,
) -> None:
    """Write a student as one ONNX graph, from noise to the data's units."""
    from undiffuse.model import load

    inputs = load(source, device="cpu").export(output, steps=steps, force=force)
    shapes = "; ".join(f"{name} {shape}" for name, shape in inputs.items())
    result = {"output": str(output), "inputs": inputs}
    common.conclude(result, as_json, f"Wrote {output}, which takes for each item: {shapes}.")
