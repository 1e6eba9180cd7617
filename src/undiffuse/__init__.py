"""Diffusion models for images, arrays and tables: your data in, a generative model out."""

import importlib
from typing import TYPE_CHECKING, Any

from undiffuse.errors import InputError

if TYPE_CHECKING:
    from undiffuse.evaluation.report import evaluate
    from undiffuse.model import Model, load
    from undiffuse.workflows.calibrate import calibrate
    from undiffuse.workflows.distill import distill
    from undiffuse.workflows.train import train

__version__ = "0.1.0"
__all__ = ["InputError", "Model", "calibrate", "distill", "evaluate", "load", "train"]

# Imported on first use, so that the command's help does not wait for PyTorch.
_HOMES = {
    "Model": "model",
    "load": "model",
    "train": "workflows.train",
    "evaluate": "evaluation.report",
    "distill": "workflows.distill",
    "calibrate": "workflows.calibrate",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'undiffuse' has no attribute {name!r}")
    return getattr(importlib.import_module(f"undiffuse.{_HOMES[name]}"), name)
