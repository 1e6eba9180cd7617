"""Describing a model and how it was trained."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from undiffuse.parts.model import ModelParts

INTERNAL = ("plan", "inputs", "history")  # The entries of a run's report that are left out.
FEWEST_UPDATES = 100  # For new weights. The learning rate has hardly warmed up before.
MARGIN = 1.05  # For data that is Gaussian, a good model can only come near the fit.


def doubts(report: Mapping[str, Any]) -> Iterator[str]:
    """Yield warnings about a model, from the report of the run that made it.

    A run with an `OverfittingGuard` reports its margin as "chance", and needs no updates.
    """
    updates, ratio = report.get("iterations"), report.get("loss_over_gaussian")
    settings = report.get("settings", {})
    new = not settings.get("init") and "method" not in settings and "chance" not in report
    if new and updates is not None and updates < FEWEST_UPDATES:
        yield (
            f"The model is untrained: it had {updates} update(s), and needs hundreds at the least. "
            "Give it more `minutes` or `iterations`."
        )
    elif ratio is not None and not ratio <= MARGIN + report.get("chance", 0):
        yield (
            f"The model is worse than a Gaussian fitted to its data: its held-out loss is "
            f"{ratio:.3g} times as high. Give it more `minutes` or `iterations`, or more data."
        )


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
        **({"lora": config.network["rank"]} if "rank" in config.network else {}),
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
