"""Diffusion models for images, arrays and tables: your data in, a generative model out."""

import importlib
from typing import Any

from undiffuse.errors import InputError

__version__ = "0.3.0"
__all__ = [
    "InputError",
    "Model",
    "Progress",
    "TrainingProgress",
    "calibrate",
    "distill",
    "evaluate",
    "load",
    "train",
]

# Imported on first use, so that the command's help does not wait for PyTorch.
_MODULES = {
    **dict.fromkeys(("Model", "load"), "undiffuse.model"),
    **dict.fromkeys(("calibrate", "distill", "evaluate", "train"), "undiffuse.api"),
    "Progress": "undiffuse.runtime.progress",
    "TrainingProgress": "undiffuse.api",
}


def __getattr__(name: str) -> Any:
    if name == "diffusers":
        return importlib.import_module("undiffuse.diffusers")
    if name not in _MODULES:
        raise AttributeError(f"module 'undiffuse' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return [*globals(), *_MODULES]
