"""The script that two processes run under torchrun. Tests repeat its runs in one process."""

import json
import os
import runpy
import signal
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import undiffuse
from undiffuse.cli import main
from undiffuse.jobs.distill import distillation
from undiffuse.jobs.train import training
from undiffuse.recipes import METHODS
from undiffuse.settings import Distilling, Training

POINTS = np.random.default_rng(0).normal(size=(200, 3)).cumsum(1)
SMALL = {"iterations": 6, "batch_size": 15, "precision": "float32", "device": "cpu"}
OBJECTIVES = ("edm", "elbo", "hyvarinen", "consistency", "continuous", "meanflow")
CASES = (
    *OBJECTIVES,
    "noisy",
    "table",
    "images",
    "photo",
    "lora",
    *(f"distill-{name}" for name in METHODS),
)
COMMANDS = (
    "sample teacher -n 23 --batch-size 4 -o {}.npy",
    "likelihood teacher points.npy --method elbo --steps 4 --batch-size 30 -o {}.csv",
)


def make(case, output=None, resume=False, **settings):
    settings = SMALL | settings
    if case.startswith("distill"):
        asked = Distilling(method=case.partition("-")[2], **settings)
        return distillation(undiffuse.load("teacher", device="cpu"), None, output, asked)
    if case == "lora":
        images = np.random.default_rng(0).integers(0, 256, (6, 16, 16, 3), np.uint8)
        adapter = {"init": "pipeline", "lora": 2, "size": 16, "prompt": "a cat"}
        return training(images, output, Training(**adapter, **settings))
    data = {
        "table": pd.DataFrame(POINTS).assign(kind=POINTS[:, 0] > 0),
        "images": np.resize(POINTS, (24, 5, 5)),
        "photo": np.random.default_rng(0).integers(0, 256, (24, 8, 8, 3), np.uint8),
    }
    own = (
        {"noise_std": 0.5} if case == "noisy" else {"objective": case} if case in OBJECTIVES else {}
    )
    extra = {"noisy": {"clean": POINTS[:20]}, "edm": {"labels": POINTS[:, 0] > 0}}.get(case, {})
    extra = {"perceptual": True} if case == "photo" else extra
    asked = Training(width=16, resume=resume, **own, **extra, **settings)
    return training(data.get(case, POINTS), output, asked)


def weights(run):
    """Finish a run, and return the weights of all its objective's networks as one vector."""
    for _ in run:
        pass
    return torch.cat(
        [weight.detach().flatten() for weight in run.task.objective.parameters()]
    ).numpy()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    runpy.run_path(str(Path(__file__).parents[1] / "conftest.py"))  # For its small ResNet.
    rank = int(os.environ["RANK"])
    np.savez(f"weights{rank}", **{case: weights(make(case)) for case in CASES})
    timed = make("edm", "timed", iterations=None, minutes=0.02)
    timed.state.budget.seconds *= 1 + 100 * rank  # Its clock would let the second process go on.
    facts = {"timed": timed.complete().config.training["iterations"]}
    try:
        for step in make("edm", "stopped"):
            if (step.iteration, rank) == (2, 1):
                signal.raise_signal(signal.SIGTERM)
    except KeyboardInterrupt as stop:
        facts["stopped"] = str(stop)
    for line in COMMANDS:
        with suppress(SystemExit):
            main(line.format("two").split())
    with open(f"facts{rank}.json", "w") as file:
        json.dump(facts, file)
