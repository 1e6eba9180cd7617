"""Fine-tuning: the settings and the weights that a run takes over from the model in `init`."""

from dataclasses import replace
from typing import Any

import torch

from undiffuse.backbones.sizing import Allowance
from undiffuse.core.heads import Head
from undiffuse.errors import InputError, optional
from undiffuse.kinds import Plan, kind_of
from undiffuse.parts import ModelParts
from undiffuse.pretrained import unet_lora
from undiffuse.pretrained.pipelines import planning
from undiffuse.settings import Training

CLASSES = "embed.classes.weight"
INPUTS = ("embed.transform.weight", "embed.vector.weight")
FIXED = ["head", "schedule", "width", "clip", "types", "noise_std", "noise_gain", "upscale"]
FIXED += ["transform", "floor", "ceiling", "time", "horizon", "context", "id", "known", "encoder"]
FIXED += ["rule", "rules", "pool", "person", "keep_outliers"]
# The function that plans a LoRA, by the name of the backbone that it is for.
ADAPTERS = {
    "diffusers": unet_lora.plan,
    unet_lora.BACKBONE.name: unet_lora.plan,
    "pipeline": planning.plan,
}


def plan_adapter(data: Any, settings: Training, allowance: Allowance, init: ModelParts) -> Plan:
    """Return the plan that trains a LoRA for `init`, which must be a published model."""
    if (backbone := init.config.network["kind"]) not in ADAPTERS:
        raise InputError(
            "`lora` is for a published model. This one is small enough to fine-tune whole: leave "
            "`lora` out."
        )
    kind_of(init, settings)
    optional("peft", "hub")
    return ADAPTERS[backbone](data, settings, allowance, init)


def _for_adapter(settings: Training, earlier: dict[str, Any], rank: int | None) -> Training:
    """Complete the settings of a LoRA by those of the one in `init`, if that has a `rank`."""
    if rank and settings.lora not in (None, rank):
        raise InputError(f"`init` is a LoRA of rank {rank}, which stays: leave `lora` out.")
    names = ["lora", "size", "prompt", "levels", "weighting"] if rank else []
    taken: dict[str, Any] = {name: earlier.get(name) for name in names if not settings.stated(name)}
    return replace(settings, **taken)


def inherited(settings: Training, init: ModelParts) -> Training:
    """Return the settings, completed by the objective and the preprocessing of `init`."""
    config, earlier = init.config, init.config.training.get("settings", {})
    for name in FIXED:
        if getattr(settings, name) not in (None, earlier.get(name)):
            raise InputError(f"`init` brings its own `{name}`: leave that out.")
    if isinstance(settings.network, str):
        settings.refuse(["network"], "comes with `init`: leave it out")
    if "method" in earlier:
        raise InputError("`init` is a distilled student: extend it with distill, as its `init`.")
    if (rank := config.network.get("rank")) or settings.lora:
        return _for_adapter(settings, earlier, rank)
    # A checkpoint from elsewhere has no fitted prior, was trained as DDPM, and is large.
    objective, rate = ("edm", 1e-3) if config.fitted_prior else ("ddpm", 1e-4)
    objective = settings.objective or earlier.get("objective") or objective
    if not config.sampler.has_score and objective != earlier["objective"]:
        raise InputError(f"`init` was trained by `objective={earlier['objective']!r}`: keep that.")
    names = ["noise_std", "noise_gain", "channel_axis", "alpha", "augment"]
    names += ["autoencoder", "upscale", "perceptual"]
    names += (name for name in kind_of(init).inherits if earlier.get(name) != "given")
    if not (settings.size or settings.crop):
        names += ["size", "crop"]
    if settings.condition is not None:
        names.append("condition_key")
    if not settings.objective:
        names += ["levels", "weighting"]
    if columns := config.origin.get("condition_columns"):
        from undiffuse.files.tables.numeric import by_name

        settings = replace(settings, condition=by_name(settings.condition, columns, "`condition`"))
    taken = {name: earlier[name] for name in names if name in earlier and not settings.stated(name)}
    return replace(
        settings, **taken, objective=objective, learning_rate=settings.learning_rate or rate
    )


def _require_same_names(weights: dict[str, torch.Tensor], fresh: dict[str, torch.Tensor]) -> None:
    """Refuse to leave a weight random, or to drop a trained one other than an input's."""
    faults = {
        "has no weight named": [key for key in fresh if key not in weights],
        "has a weight that the network lacks,": [
            key for key in weights if key not in fresh and not key.endswith((*INPUTS, CLASSES))
        ],
        "has another shape for": [
            key for key in fresh if key in weights and weights[key].shape != fresh[key].shape
        ],
    }
    said = [
        f"{fault} {keys[0]!r}" + (f" (and {len(keys) - 1:,} more)" if keys[1:] else "")
        for fault, keys in faults.items()
        if keys
    ]
    if said:
        raise InputError(
            f"`init` does not fit the network: it {', and '.join(said)}. Give the `network` that "
            "it was trained with. To add an adapter, load the weights first, and leave `init` out."
        )


def adopt(head: Head, init: ModelParts, classes: list[str]) -> None:
    """Load the weights of `init` into `head`. A new class starts as the unconditional one.

    An input that is new starts without effect.
    """
    weights, fresh = init.denoiser.learned(), head.learned()
    rows = {name: place + 1 for place, name in enumerate(init.config.classes)}
    for key in (key for key in fresh if key.endswith(CLASSES)):
        old = weights.get(key, torch.zeros_like(fresh[key]))
        weights[key] = old[[0, *(rows.get(name, 0) for name in classes)]]
    for key in (key for key in fresh if key.endswith(INPUTS)):
        if key not in weights or weights[key].shape != fresh[key].shape:
            weights[key] = torch.zeros_like(fresh[key])
    _require_same_names(weights, fresh)
    head.load_state_dict(weights, strict=False)
    head.requires_grad_()
