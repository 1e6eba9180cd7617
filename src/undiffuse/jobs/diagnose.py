"""Diagnosing a trained model on its data, at several noise levels."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import Tensor

from undiffuse.core import Condition, Denoiser, Level, Prediction
from undiffuse.core.condition import Conditioning
from undiffuse.identities import diagnose
from undiffuse.kinds import kind_of
from undiffuse.parts import ModelParts
from undiffuse.parts.generation import Conditions
from undiffuse.settings import Diagnosing

LEVELS = 5
VALUES_USED = 2**14  # The values of the data to use, in 4 to 1,024 items.


class _Unconditional(Denoiser):
    """This wrapper calls a conditional model with its labels and conditions marked as absent."""

    def __init__(self, model: ModelParts) -> None:
        super().__init__(model.denoiser.span, model.denoiser.prior)
        self.inner, self.absent = model.require_score("A diagnosis"), Conditions(model)

    def forward(self, x: Tensor, level: Level, condition: Conditioning = None) -> Prediction:
        return self.inner(x, level, self.absent(range(len(x))) | Condition.read(condition))


def diagnostics(model: ModelParts, data: Any, settings: Diagnosing) -> Iterator[dict[str, float]]:
    """Yield a row of diagnostics for each noise level, from low to high, on items from `data`."""
    kind_of(model).require("verify")
    denoiser, cropper = _Unconditional(model), kind_of(model, settings).read(model, data, settings)
    rng = np.random.default_rng(settings.seed)
    count = min(1024, max(4, VALUES_USED // model.codec.layout.size))
    total = len(cropper.items)
    items = cropper(
        rng.choice(total, count) if cropper.crop else rng.permutation(total)[:count], rng
    )
    clean = model.codec.encode(items).to(model.device)
    low, high = model.config.sampler.span
    batch = max(1, model.batch_size(backward=True) // 4)
    for ratio in np.geomspace(min(max(0.05, 2 * low), high / 4), high / 2, LEVELS):
        yield diagnose(
            denoiser, clean, float(ratio), low, batch, settings.seed, model.codec.settled(clean)
        )
