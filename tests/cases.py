"""Tiny data and settings for each kind. The fixture `model_of` gives the model that they train."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

TINY = {"iterations": 4, "batch_size": 8, "width": 4, "precision": "float32"}
RNG = np.random.default_rng(0)
SIGNALS = RNG.normal(size=(40, 8)).cumsum(1).round(2)
PICTURES = RNG.integers(0, 256, (20, 8, 8, 3), np.uint8)
THETA = RNG.random((60, 2)).round(2)
OBSERVED = RNG.normal(THETA, 0.2).round(2)
TABLE = pd.DataFrame({"price": SIGNALS[:, 3], "kind": RNG.choice([*"abc"], 40)})
DAYS = pd.date_range("2021-01-04", periods=40).strftime("%Y-%m-%d")
SERIES = pd.DataFrame({"day": DAYS, "a": SIGNALS[:, 3], "b": SIGNALS[:, 4]})


@dataclass
class Case:
    """A case holds one kind's data, its training settings, and the keywords given to `sample`."""

    data: Any
    settings: dict = field(default_factory=dict)
    given: dict = field(default_factory=dict)
    shape: tuple | None = None  # The shape of two samples, where it differs from two items'.

    @property
    def paired(self):
        """The `condition` keyword, for calls that take it along with the training data."""
        return {name: v for name, v in self.settings.items() if name == "condition"}


FLAT = {"channel_axis": "none"}
CASES = {
    "array": Case(SIGNALS, FLAT),
    "photo": Case(PICTURES, {"perceptual": True}),
    "posterior": Case(THETA, {"condition": OBSERVED}, {"condition": OBSERVED[:2]}),
    "noisy": Case(SIGNALS, FLAT | {"noise_std": 0.3}),
    "table": Case(TABLE),
    "series": Case(SERIES, {"time": "day", "horizon": 2, "context": 6}, shape=(4, 4)),
    "latent": Case(PICTURES, {"autoencoder": "autoencoder"}),
    "upscaling": Case(PICTURES, {"upscale": 2, "crop": 4}, {"condition": PICTURES[:2, :4, :4]}),
    "downscaling": Case(
        SIGNALS,
        FLAT | {"condition": SIGNALS[:, None, ::2], "crop": 4},
        {"condition": SIGNALS[:2, None, ::2]},
    ),
    "pipeline": Case(PICTURES.repeat(4, 1).repeat(4, 2)),
}
