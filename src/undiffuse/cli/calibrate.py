"""`undiffuse calibrate`."""

import time
from pathlib import Path
from typing import Annotated

from typer import Option

from undiffuse.cli import common
from undiffuse.settings import Calibrating


def calibrate(
    source: common.ModelName,
    steps: Annotated[int, Option(help="Network calls for each sample.")],
    output: Annotated[Path, Option("--output", "-o", help="The model folder to write.")],
    minutes: Annotated[float, Option(help="The most time to take.")] = Calibrating.minutes,
    guidance: common.Guidance = Calibrating.guidance,
    guide: common.Guide = None,
    guidance_interval: common.GuidanceInterval = None,
    batch_size: common.BatchSize = None,
    seed: common.Seed = Calibrating.seed,
    device: common.Device = "auto",
    force: common.Force = False,
    as_json: common.Json = False,
) -> None:
    """Fit a few-call solver to a model, without data and without changing its weights."""
    settings, started = Calibrating(**common.among(locals(), Calibrating)), time.monotonic()
    from undiffuse.model import load
    from undiffuse.storage.folder import check_destination
    from undiffuse.workflows.calibrate import Calibrator

    check_destination(output, force)
    calibrator = Calibrator(load(source, device=device), settings, started)
    with common.progress_bar("Calibrating") as update:
        for share, stage in calibrator:
            update(share, stage)
    model = calibrator.finish()
    model.save(output, force=True)
    entry = model.config.calibrations[-1]
    verdict = "will use it" if entry["used"] else "will not use it, as it loses"
    message = (
        f"Error on {entry['held_out_noises']} unseen noises: {entry['error']:.4f} calibrated, "
        f"{entry['standard_error']:.4f} with {entry['standard_solver']}, the best standard solver. "
        f"Saved {output}; sample --steps {steps} {verdict}."
    )
    common.conclude({"output": str(output)} | entry, as_json, message)
