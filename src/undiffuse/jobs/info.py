"""Describing a model and how it was trained."""

import copy
from typing import Any

from undiffuse.jobs.health import doubts
from undiffuse.parts import ModelParts

INTERNAL = ("plan", "inputs", "history")  # The entries of a run's report that are left out.


def info(model: ModelParts) -> dict[str, Any]:
    """Return the facts about a model, as a dictionary that JSON can hold."""
    config, schedule, codec = model.config, model.config.schedule, model.codec.describe()
    facts = {
        "kind": config.kind,
        **codec,
        "noise": codec.get("noise"),
        "condition": list(config.condition.shape) if config.condition else None,
        "classes": list(config.classes),
        "network": config.network["kind"],
        "parameters": model.parameters,
        "head": config.head,
        "schedule": schedule if isinstance(schedule, str) else f"{len(schedule)} betas",
        "span": list(config.span),
        **config.sampler.describe(),
        "training": {
            name: value for name, value in config.training.items() if name not in INTERNAL
        },
        "calibrations": {entry["name"]: entry for entry in config.calibrations},
        "warnings": list(doubts(config.training)),
    }
    return copy.deepcopy(facts)


def summary(model: ModelParts) -> str:
    """Return the main facts of `info` in one line. It holds none of the user's data or text."""
    config, report = model.config, model.config.training
    facts = [str(model.codec)]
    if config.classes:
        facts.append(f"{len(config.classes):,} classes")
    if config.condition:
        facts.append(f"given a condition of shape {tuple(config.condition.shape)}")
    weights = f" of {count:,} parameters" if (count := model.parameters) else ""
    facts.append(f"{config.network['kind']}{weights} on {model.device}")
    if (iterations := report.get("iterations")) is not None:
        so_far = "" if report.get("finished", True) else " so far"
        facts.append(f"{iterations:,} iterations{so_far}")
    steps = f"samples in {config.sampler.steps} step{'s' * (config.sampler.steps > 1)}"
    student = config.sampler.describe()["student"]
    facts.append(f"{student['method']} generator, {steps}" if student else steps)
    if calibrated := sorted({entry["steps"] for entry in config.calibrations if entry["used"]}):
        facts.append(f"calibrated for {', '.join(map(str, calibrated))} steps")
    return "; ".join(facts)
