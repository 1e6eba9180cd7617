"""Going on from a trained model's weights: what a new run inherits, and what it may not change."""

from dataclasses import replace

import torch

from undiffuse.core.heads import Head
from undiffuse.errors import InputError
from undiffuse.model import Model
from undiffuse.settings import Training
from undiffuse.workflows.methods import UNTAUGHT

FIXED = ("head", "schedule", "width", "clip", "types", "noise_std", "noise_gain")


def inherited(settings: Training, init: Model) -> Training:
    """The settings, with the objective and the cutting of items that `init` had."""
    config, own = init.config, init.config.training.get("settings", {})
    for name in FIXED:
        if getattr(settings, name) not in (None, own.get(name)):
            raise InputError(f"--init brings its own --{name.replace('_', '-')}: leave that out.")
    if config.student and own.get("objective") not in UNTAUGHT:
        raise InputError("--init is a distilled student: extend it with distill --init.")
    foreign = config.network["kind"] == "diffusers"
    objective = settings.objective or own.get("objective") or ("ddpm" if foreign else "edm")
    if config.student and objective != config.student.method:
        raise InputError(f"--init was trained by --objective {config.student.method}: keep that.")
    names = (
        "size",
        "crop",
        "noise_std",
        "noise_gain",
        *("levels", "weighting") * (not settings.objective),
    )
    if settings.size or settings.crop:
        names = names[2:]
    taken = {name: own.get(name) for name in names if getattr(settings, name) is None}
    axis = (
        own.get("channel_axis", "auto")
        if settings.channel_axis == "auto"
        else settings.channel_axis
    )
    rate = settings.learning_rate or (1e-4 if foreign else 1e-3)
    return replace(settings, **taken, objective=objective, channel_axis=axis, learning_rate=rate)


def adopt(head: Head, init: Model, classes: list[str]) -> None:
    """Give `head` the weights of `init`. A class that is new starts as no class at all."""
    weights, fresh = init.denoiser.network.state_dict(), head.network.state_dict()
    rows = {name: place + 1 for place, name in enumerate(init.config.classes)}
    for key in (key for key in fresh if key.endswith("embed.classes.weight")):
        old = weights.get(key, torch.zeros_like(fresh[key]))
        weights[key] = old[[0, *(rows.get(name, 0) for name in classes)]]
    head.network.load_state_dict(weights, strict=False)
