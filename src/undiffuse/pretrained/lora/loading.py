"""Finding the LoRAs that a user names, and loading them into a pipeline by diffusers' loaders."""

import math
import os
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from undiffuse.errors import InputError, optional
from undiffuse.pretrained import hub
from undiffuse.pretrained.configs import first_line
from undiffuse.pretrained.lora.adapter import for_diffusers
from undiffuse.storage.atomic import read_tensors
from undiffuse.storage.folder import WEIGHTS, read_config

USUAL = "pytorch_lora_weights.safetensors"  # The name that diffusers saves a LoRA under.
ENDINGS = (".safetensors", ".bin")


class LoRA(NamedTuple):
    """A LoRA's file, the scale of its effect, and the time at which the file last changed."""

    path: Path
    scale: float
    changed: int


def _one_of(files: Sequence[str], name: str) -> str:
    """Pick the file of weights among those of a folder or a repository."""
    for known in (name for name in (WEIGHTS, USUAL) if name in files):
        return known
    kinds = ([file for file in files if file.endswith(ending)] for ending in ENDINGS)
    found = sorted(next(filter(None, kinds), []))
    if len(found) > 1:
        raise InputError(f"{name} holds several LoRAs: name one, as {name}/{found[0]}.")
    if not found:
        raise InputError(f"The `lora` {name} holds no {' or '.join(ENDINGS)} file.")
    return found[0]


def _file(name: str) -> Path:
    """Return the file of a LoRA, given that, its folder, or its Hub id with any path in it."""
    if os.path.isdir(name):
        return Path(name, _one_of(os.listdir(name), name)).absolute()
    if os.path.isfile(name):
        return Path(name).absolute()
    owner, _, rest = name.partition("/")
    model, _, file = rest.partition("/")
    if not (owner and model) or os.path.isdir(owner) or model.endswith(ENDINGS):
        raise InputError(f"The `lora` {name} is no file, folder or Hub id.")
    repository = f"{owner}/{model}"
    if not file:  # Offline, the cache says which files there are.
        files = hub.listing(repository) or os.listdir(hub.fetch(repository, "*.safetensors"))
        file = _one_of([each for each in files if "/" not in each], repository)
    return hub.fetch(repository, *["config.json"] * (file == WEIGHTS), file) / file


def find_loras(names: Sequence[str]) -> tuple[LoRA, ...]:
    """Find, and download if need be, each LoRA that is named as ID or as ID:SCALE."""
    found = []
    for name in names:
        scale = 1.0
        with suppress(ValueError):
            if ":" in name and not os.path.exists(name):
                name, scale = name.rpartition(":")[0], float(name.rpartition(":")[2])
        if not math.isfinite(scale):
            raise InputError(f"The scale of the `lora` {name} must be finite, and is {scale}.")
        path = _file(name)
        found.append(LoRA(path, scale, path.stat().st_mtime_ns))
    return (*found,)


def _weights(path: Path) -> tuple[Any, dict[str, Any]]:
    """Return the arguments of `load_lora_weights` for a file, which may be one of our adapters."""
    if path.name != WEIGHTS or not path.with_name("config.json").is_file():
        return str(path.parent), {"weight_name": path.name}
    if not (part := read_config(path.parent).network.get("part")):
        raise InputError(f"{path.parent} is a model, and not the LoRA of a pipeline.")
    return for_diffusers(read_tensors(path)[0], part), {}


def apply_loras(pipeline: Any, loras: Sequence[LoRA]) -> None:
    """Load LoRAs into a pipeline at their scales. One that would change nothing is refused."""
    if not loras:
        return
    optional("peft", "hub")
    warnings.filterwarnings("ignore", "Already found a `peft_config`")  # Several are meant.
    names = [f"lora_{number}" for number in range(len(loras))]
    for name, (path, *_) in zip(names, loras, strict=True):
        source, options = _weights(path)
        misfit = f"{path} is damaged, or is no LoRA for this {type(pipeline).__name__}"
        try:
            pipeline.load_lora_weights(source, adapter_name=name, **options)
        except Exception as error:  # Each format's conversion fails in its own way.
            raise InputError(f"{misfit} ({first_line(error)}).") from error
        if not any(name in loaded for loaded in pipeline.get_list_adapters().values()):
            raise InputError(f"{misfit}: none of its layers is in it.")
    pipeline.set_adapters(names, [lora.scale for lora in loras])
