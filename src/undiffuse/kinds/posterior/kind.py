"""The kind of vectors with a condition."""

from dataclasses import replace
from typing import Any

import torch

from undiffuse.backbones import BACKBONES, Backbone
from undiffuse.backbones.sizing import Allowance
from undiffuse.files.sources import read
from undiffuse.files.tables.endings import is_table
from undiffuse.kinds.array.kind import ArrayKind, with_gaps_of_real
from undiffuse.kinds.grids.denoising import Denoise
from undiffuse.kinds.grids.training_set import channels_of
from undiffuse.kinds.posterior.calibration import CalibrationReport, calibration
from undiffuse.kinds.posterior.codec import ParameterCodec
from undiffuse.kinds.posterior.generation import PosteriorGeneration
from undiffuse.kinds.posterior.observation import ObservationCodec
from undiffuse.kinds.posterior.simulations import drop_failed
from undiffuse.kinds.posterior.training_set import SimulationSet
from undiffuse.kinds.training_set import TrainingSet
from undiffuse.parts import Config, ModelParts
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.parts.layout import Layout
from undiffuse.report.comparison import Report
from undiffuse.report.sets import Sets
from undiffuse.settings import Denoising, Evaluating, Training
from undiffuse.training import Budget

MOST_PASSES, FEWEST_UPDATES = 400, 1500  # More passes would only teach simulations by heart.


class PosteriorKind(ArrayKind):
    name, subject = "posterior", "vectors with a `condition`"
    codec, condition_codec = ParameterCodec, ObservationCodec
    accepts = ArrayKind.accepts | {"encoder"}
    generation = PosteriorGeneration

    def claims(self, data: Any, settings: Training) -> bool:
        if settings.condition is None or settings.crop or settings.size or is_table(data):
            return False
        how = {"axes": settings.axes, "axis": settings.channel_axis, "alpha": settings.alpha}
        items = read(data, "none", settings.key, **how)  # type: ignore[arg-type]
        return len(items.shape_of(0)) < 2 and not Cropper(
            items, channels_of(items, settings)
        ).spatial(0)

    def training_set(
        self, data: Any, settings: Training, device: torch.device, init: Config | None
    ) -> SimulationSet:
        return SimulationSet(data, settings, device, init)

    def backbone(self, name: str, layout: Layout) -> Backbone:
        return BACKBONES.find("inference" if name == "auto" else name)

    def batch_size(self, data: TrainingSet, allowance: Allowance) -> int:
        """Fewer for large observations, and for few simulations."""
        assert data.condition
        most = min(2**17 // data.condition.layout.size, len(data.split.trained) // 4)
        return min(super().batch_size(data, allowance), max(64, most))

    def limit(self, budget: Budget, data: TrainingSet, batch_size: int) -> Budget:
        enough = max(FEWEST_UPDATES, MOST_PASSES * len(data.split.trained) // batch_size)
        seconds = budget.seconds and 0.97 * budget.seconds  # The rest finds the widening.
        return replace(budget, iterations=budget.iterations or enough, seconds=seconds)

    def denoise(self, model: ModelParts, data: Any, settings: Denoising) -> Denoise:
        """A mean is not reflected in a bound, as a sample is."""
        config = replace(model.config, codec=replace(model.codec, limits=[]))
        return super().denoise(ModelParts(config, model.denoiser), data, settings)

    def sets(self, model: ModelParts, data: Any, settings: Evaluating) -> Sets:
        cropper = self.read(model, data, settings)
        if settings.condition is not None:
            keys = model.config.origin | {"missing": settings.missing}
            items, observed = drop_failed(cropper.items, settings.condition, keys)
            cropper, settings = Cropper(items, cropper.axis), replace(settings, condition=observed)
        return with_gaps_of_real(Sets(model, self.generation, cropper, settings))

    def report(self, model: ModelParts, data: Any, settings: Evaluating) -> Report:
        if settings.condition is None:
            return super().report(model, data, settings)
        sets = self.sets(model, data, settings)
        return CalibrationReport(
            sets, [calibration, *self.sections(sets)], self.advice, self.distils
        )
