"""Loading diffusers' unconditional `UNet2DModel` checkpoints, which work on pixels."""

import inspect
import json
import os
import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from undiffuse.core import Discrete
from undiffuse.errors import InputError, optional
from undiffuse.kinds.array.codec import ArrayCodec
from undiffuse.parts import Config, ModelParts
from undiffuse.parts.samplers import Solving
from undiffuse.pretrained import hub
from undiffuse.pretrained.configs import HEADS, INDEX, defaults_of, read_json, refuse_absent
from undiffuse.pretrained.families.base import FAMILIES
from undiffuse.pretrained.lora.adapter import merged
from undiffuse.settings.shared import MOST_STEPS
from undiffuse.storage.assembly import build_denoiser, size_limits

CONFIG, WEIGHTS = "config.json", "diffusion_pytorch_model.safetensors"
PICKLED = "diffusion_pytorch_model.bin"
OLDER_NAMES = {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}
SUPPORTED = (
    "supported are unconditional diffusers UNet2DModel checkpoints on pixels, with a scheduler "
    "with DDPM betas, and epsilon, sample or v_prediction outputs"
)


def _unsupported(name: str, reason: str) -> InputError:
    others = ", ".join(FAMILIES)
    return InputError(f"Cannot load {name}, as {reason}: {SUPPORTED}; and {others}.")


def _json(folder: Path, *places: str) -> tuple[Path, dict[str, Any]]:
    """Return the folder and the content of the first JSON file among `places` that exists."""
    for path in (folder / place for place in places if (folder / place).is_file()):
        return path.parent, read_json(path)
    return folder, {}


def _with_defaults(stated: dict[str, Any], pipeline: dict[str, Any]) -> dict[str, Any]:
    """Add its class's defaults to a scheduler's config, if diffusers has that class."""
    name = stated.get("_class_name") or pipeline.get("scheduler", ["DDPMScheduler"])[-1]
    scheduler = getattr(optional("diffusers", "hub"), str(name).removeprefix("Flax"), None)
    if not inspect.isclass(scheduler):
        return stated
    defaults = defaults_of(scheduler)
    # A config that was converted from another class keeps keys that its own class ignores.
    ignored = {"clip_sample", "thresholding"} - defaults.keys() if defaults else set()
    return defaults | {key: value for key, value in stated.items() if key not in ignored}


def _clips(scheduler: dict[str, Any], name: str) -> bool:
    """Return whether each step's clean estimate is clipped to the pixels' range, -1 to 1.

    Dynamic thresholding is clamp(clean, -s, s) / s, for a quantile s of |clean| that is kept
    between 1 and `sample_max_value`. At that key's default of 1, it is the same as clipping.
    """
    for switch, limit in ("thresholding", "sample_max_value"), ("clip_sample", "clip_sample_range"):
        if not scheduler.get(switch):
            continue
        if scheduler.get(limit, 1) != 1:
            warnings.warn(
                f"{name} asks for {switch} with a {limit} of {scheduler[limit]}, but is sampled "
                "with one of 1, which clips to the pixels' range: samples differ from diffusers'.",
                stacklevel=2,
            )
        return True
    return False


def _schedule(scheduler: dict[str, Any], name: str) -> Discrete:
    steps, kind = scheduler.get("num_train_timesteps", 1000), scheduler.get("beta_schedule")
    if not 1 < steps <= MOST_STEPS:
        raise _unsupported(name, f"its {steps:,} timesteps are not from 2 to {MOST_STEPS:,}")
    first, last = scheduler.get("beta_start", 1e-4), scheduler.get("beta_end", 0.02)
    if scheduler.get("rescale_betas_zero_snr"):
        raise _unsupported(name, "its betas are rescaled to end at zero signal")
    if scheduler.get("trained_betas") is not None:
        return Discrete(scheduler["trained_betas"])
    if kind == "linear":
        return Discrete.linear(steps, first, last)
    if kind == "scaled_linear":
        return Discrete(Discrete.linear(steps, first**0.5, last**0.5).betas ** 2)
    if kind == "squaredcos_cap_v2":
        return Discrete.cosine(steps)
    if kind == "sigmoid":
        return Discrete(first + (last - first) * torch.linspace(-6, 6, steps).double().sigmoid())
    raise _unsupported(name, f"its beta schedule is {kind}")


def _describe_folder(folder: Path, name: str) -> tuple[Path, Config]:
    """Return the folder of the checkpoint's weights, and our config for them."""
    place, unet = _json(folder, f"unet/{CONFIG}", CONFIG)
    _, scheduler = _json(folder, "scheduler/scheduler_config.json", "scheduler_config.json")
    pipeline = read_json(folder / INDEX)
    if not (unet or pipeline):
        raise InputError(f"{name} is not a model: it has no {CONFIG}.")
    return place, _describe(unet, scheduler, pipeline, name)


def _describe(
    unet: dict[str, Any], scheduler: dict[str, Any], pipeline: dict[str, Any], name: str
) -> Config:
    """Return our config for the configs of a checkpoint's parts, or refuse the checkpoint."""
    scheduler = scheduler and _with_defaults(scheduler, pipeline)
    channels, size = unet.get("in_channels", 3), unet.get("sample_size")
    prediction = scheduler.get("prediction_type", "epsilon")
    faults = {
        f"its network is {unet.get('_class_name', 'not a diffusers U-Net')}": (
            unet.get("_class_name") != "UNet2DModel"
        ),
        "it works on latents": pipeline.keys() & {"vae", "vqvae"},
        "it is class-conditional": unet.get("num_class_embeds") or unet.get("class_embed_type"),
        "it predicts more than one value a pixel": unet.get("out_channels", 3) != channels,
        "its time embedding is not positional": (
            unet.get("time_embedding_type", "positional") != "positional"
        ),
        "it states no sample size": not size,
        "it has no scheduler config": not scheduler,
        "its scheduler shifts or replaces the betas' noise levels": (
            scheduler.get("use_flow_sigmas") or scheduler.get("snr_shift_scale", 1) != 1
        ),
        f"it predicts {prediction}": prediction not in HEADS,
    }
    if reasons := [reason for reason, found in faults.items() if found]:
        sort = pipeline.get("_class_name")
        raise _unsupported(name, f"it is a {sort}, and {reasons[0]}" if sort else reasons[0])
    schedule = _schedule(scheduler, name)
    middle, low, high = ([value] * channels for value in (127.5, 0.0, 255.0))
    shape = (*(size if isinstance(size, list) else (size, size)), channels)
    variance = "beta" if "large" in str(scheduler.get("variance_type")) else "posterior"
    clip = _clips(scheduler, name)
    return Config(
        kind="array",
        fitted_prior=False,  # The checkpoint says nothing of its data.
        network={"kind": "diffusers", "config": unet, "steps": schedule.steps},
        head=HEADS[prediction],
        schedule=schedule.betas.tolist(),
        span=schedule.span,
        codec=ArrayCodec(shape, "uint8", 3, middle, middle, low, high, clip=True),
        sampler=Solving(solver="deis", steps=20, span=schedule.span, clip=clip, variance=variance),
        training={"source": name},
    )


def _absent_weights(config: Config, path: Path) -> list[str]:
    """List the weights that the checkpoint's file lacks, which diffusers would leave random."""
    with suppress(Exception):  # Loading says what is wrong with such a file.
        stored = (
            load_file(path) if path.name == WEIGHTS else torch.load(path, "cpu", weights_only=True)
        )
        with size_limits(config, 2**63, path.with_name(CONFIG)), torch.device("meta"):
            unet = optional("diffusers", "hub").UNet2DModel.from_config(config.network["config"])
        return [
            key
            for key in unet.state_dict()
            if not any(key.replace(*names) in stored for names in OLDER_NAMES.items())
        ]
    return []


def read(folder: Path, name: str) -> ModelParts:
    """Load a pipeline folder, flat or with `unet` and `scheduler` subfolders.

    A .bin file is read with `weights_only=True`, by diffusers too, so that no code in it runs.
    """
    place, config = _describe_folder(folder, name)
    path = next((place / file for file in (WEIGHTS, PICKLED) if (place / file).is_file()), None)
    if path is None:
        raise _unsupported(name, f"it has no {WEIGHTS}, and no {PICKLED}")
    refuse_absent(path, _absent_weights(config, path))
    unet, safe = optional("diffusers", "hub").UNet2DModel, path.name == WEIGHTS
    with size_limits(config, path.stat().st_size // 2, place / CONFIG):
        denoiser = build_denoiser(config)
    try:  # diffusers' own loader knows the older names of the attention weights.
        loaded = unet.from_pretrained(place, use_safetensors=safe, low_cpu_mem_usage=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is damaged, holds more than weights, or does not fit.") from error
    denoiser.get_submodule("network.unet").load_state_dict(loaded.state_dict())
    return ModelParts(config, denoiser)


def open_source(source: str) -> ModelParts:
    """Load a checkpoint by the absolute path of its folder, or download it by its Hub id."""
    if os.path.isabs(source):
        if not os.path.isdir(source):
            raise InputError(f"The checkpoint {source} is gone: put it back there.")
        return read(Path(source), source)
    folder = hub.configs(source)
    place = _describe_folder(folder, source)[0].relative_to(folder)  # It refuses other models.
    safe, pickled = ((place / file).as_posix() for file in (WEIGHTS, PICKLED))
    listed = hub.listing(source) or [safe]
    return read(hub.fetch(source, "*config.json", safe if safe in listed else pickled), source)


def read_loaded(pipeline: Any) -> ModelParts:
    """Copy the U-Net of a pipeline that the user has loaded, with any LoRA merged into it."""
    name = f"this {type(pipeline).__name__}"
    parts = (pipeline.components.get(part) for part in ("unet", "scheduler"))
    unet, scheduler = (json.loads(part.to_json_string() if part else "{}") for part in parts)
    config = _describe(unet, scheduler, dict(pipeline.config), name)
    denoiser, weights = build_denoiser(config), merged(pipeline.unet).state_dict()
    if any(weight.is_meta for weight in weights.values()):
        raise InputError(f"The U-Net of {name} is offloaded layer by layer: load it without that.")
    denoiser.get_submodule("network.unet").load_state_dict(weights)
    return ModelParts(replace(config, training={}), denoiser)
