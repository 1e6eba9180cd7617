"""Every setting, stated once with its type, default, limits and meaning.

The keywords of the Python functions and the flags of the commands are both generated from these
frozen dataclasses. None means "choose it". Nothing here imports PyTorch, so `--help` is instant.
"""

from undiffuse.settings.declaring import Settings
from undiffuse.settings.learning import (
    DEFAULT_MINUTES,
    Calibrating,
    Distilling,
    Running,
    Training,
)
from undiffuse.settings.recovering import Denoising, Filling, Restoring
from undiffuse.settings.shared import Placing, Reading, Reporting, Writing
from undiffuse.settings.types import Data, ModelSource, PathName, PerChannel
from undiffuse.settings.using import (
    ENCODING_STEPS,
    Diagnosing,
    Encoding,
    Evaluating,
    Exporting,
    Forecasting,
    Sampling,
    Scoring,
)

__all__ = [
    "DEFAULT_MINUTES",
    "ENCODING_STEPS",
    "Calibrating",
    "Data",
    "Denoising",
    "Diagnosing",
    "Distilling",
    "Encoding",
    "Evaluating",
    "Exporting",
    "Filling",
    "Forecasting",
    "ModelSource",
    "PathName",
    "PerChannel",
    "Placing",
    "Reading",
    "Reporting",
    "Restoring",
    "Running",
    "Sampling",
    "Scoring",
    "Settings",
    "Training",
    "Writing",
]
