"""The kind for noisy arrays, whose models learn to denoise without seeing clean data.

The codec makes the noise even across channels and brightness, so that the data has one noise level.
The denoiser's span starts at that level, and so no solver asks for what training never taught.
"""

import math
from dataclasses import replace
from types import MappingProxyType
from typing import Any

from undiffuse.backbones import BACKBONES
from undiffuse.backbones.sizing import Allowance
from undiffuse.errors import InputError
from undiffuse.kinds.grids.denoising import Denoise
from undiffuse.kinds.grids.kind import GridKind
from undiffuse.kinds.noisy.codec import NoisyCodec
from undiffuse.kinds.noisy.denoising import denoise
from undiffuse.kinds.noisy.generation import NoisyGeneration
from undiffuse.kinds.noisy.recipe import RECIPE
from undiffuse.kinds.noisy.training_set import NoisySet
from undiffuse.kinds.plan import Plan
from undiffuse.kinds.planning import choose_recipe, make_plan
from undiffuse.parts import Config, ModelParts
from undiffuse.report.comparison import Report
from undiffuse.settings import Denoising, Evaluating, Training

Model = ModelParts[NoisyCodec]
CROPPED_BATCH = 2**13  # Places in a batch of crops on a CPU, where many small updates learn most.
# Hand-set: the most passes over crops' values, for Gaussian noise and for few photons.
PASSES, PHOTON_PASSES, FEWEST_UPDATES = 200, 30, 1000
ADVICE = "The model makes clean items, and noisy DATA is bound to differ from those."


def _batch_size(items: NoisySet, allowance: Allowance) -> int:
    usual = allowance.batch_size(items.codec.layout)
    if not items.cropper.crop or allowance.device.type != "cpu":
        return usual
    size = max(8, CROPPED_BATCH // math.prod(items.codec.layout.spatial))
    return min(usual, 2 * size if allowance.seconds > 600 else size)


def _max_updates(items: NoisySet, batch_size: int) -> int | None:
    """Limit a run on crops with no validation set, as nothing else stops it memorising noise."""
    if not items.cropper.crop or len(items.split.held_out):
        return None
    passes = PHOTON_PASSES if items.codec.pedestal else PASSES
    return max(FEWEST_UPDATES, passes * items.values // (batch_size * items.codec.layout.size))


class NoisyKind(GridKind):
    """The kind of models that learn clean arrays from noisy ones alone."""

    name, subject, codec = "noisy", "noisy data", NoisyCodec
    accepts = GridKind.accepts | {"noise_std", "noise_gain", "clean"}
    abilities = GridKind.abilities | {"denoise"}
    hints = MappingProxyType(
        {
            "size": "resizing would change the noise, so use `crop`",
            "likelihood": "it has no likelihood, since noise hides the finest levels",
            "export": "its codec is not linear",
        }
    )
    generation = NoisyGeneration

    def claims(self, data: Any, settings: Training) -> bool:
        return bool(settings.stated("noise_std", "noise_gain"))

    def plan(
        self, data: Any, settings: Training, allowance: Allowance, earlier: Config | None
    ) -> Plan:
        if settings.objective not in (None, "edm"):
            raise InputError("Noisy data has a loss of its own: leave `objective` out.")
        if settings.head == "bounded":
            raise InputError("Noise blurs the ends of the data's range: choose another `head`.")
        recipe = choose_recipe(settings, RECIPE)
        items = NoisySet(data, settings, allowance.device, earlier)
        plan = make_plan(
            self,
            items,
            settings,
            allowance,
            earlier,
            recipe=items.adapt(recipe),
            backbone=BACKBONES["unet-frames"] if items.codec.layout.spatial else None,
            batch_size=_batch_size(items, allowance),
        )
        return replace(plan, max_updates=_max_updates(items, plan.batch_size))

    def report(self, model: ModelParts, data: Any, settings: Evaluating) -> Report:
        sets = self.sets(model, data, settings)
        return self._comparison(sets, self.sections(sets), [ADVICE])

    def denoise(self, model: ModelParts, data: Any, settings: Denoising) -> Denoise:
        return denoise(model, data, settings)
