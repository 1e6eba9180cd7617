"""From a model and its data to diagnostics by noise level."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import Tensor

from undiffuse.core import Denoiser, Level, Prediction
from undiffuse.identities import diagnose
from undiffuse.model import Model
from undiffuse.model.frames import Frames
from undiffuse.settings import Reading

LEVELS = 5
VALUES_USED = 2**14  # Of the data that are used, in 4 to 1,024 items.


class _Unlabelled(Denoiser):
    """A model with labels or conditions, asked about items of any."""

    def __init__(self, model: Model) -> None:
        super().__init__(model.denoiser.span, model.denoiser.prior)
        self.inner, self.labels = model.density("A diagnosis"), model.labels

    def forward(self, x: Tensor, level: Level, condition: Tensor | None = None) -> Prediction:
        return self.inner(x, level, self.labels(None, len(x)))


def _draw(model: Model, data: Any, key: str | None, seed: int) -> np.ndarray:
    """Random items, or random crops of them for a model that was trained on crops."""
    items, rng = (
        model.read(data, Reading(key=key), shaped=not model.crop),
        np.random.default_rng(seed),
    )
    count = min(1024, max(4, VALUES_USED // model.codec.layout.size))
    rows = rng.choice(len(items), count) if model.crop else rng.permutation(len(items))[:count]
    return Frames(model, items, None).cutter()(rows, rng)


def diagnostics(
    model: Model, data: Any, key: str | None = None, seed: int = 0
) -> Iterator[dict[str, float]]:
    """A row for each level, from fine detail to drowned data, on items drawn from `data`."""
    denoiser = _Unlabelled(model)
    low, high = model.config.sampler.span
    clean = model.codec.encode(_draw(model, data, key, seed)).to(model.device)
    batch = max(1, model.batch_size(backward=True) // 4)
    for ratio in np.geomspace(min(max(0.05, 2 * low), high / 4), high / 2, LEVELS):
        yield diagnose(denoiser, clean, float(ratio), low, batch, seed)
