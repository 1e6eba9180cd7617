"""The kind for simulation-based inference, whose samples are draws from a posterior."""

from dataclasses import replace
from typing import Any

from undiffuse.backbones.sizing import Allowance
from undiffuse.files.sources import read
from undiffuse.files.tables.endings import is_table
from undiffuse.kinds.array.kind import ArrayKind, with_gaps_of_real
from undiffuse.kinds.grids.denoising import Denoise
from undiffuse.kinds.grids.training_set import channels_of
from undiffuse.kinds.plan import Plan
from undiffuse.kinds.planning import choose_recipe, make_plan
from undiffuse.kinds.posterior.backbone import BACKBONE
from undiffuse.kinds.posterior.calibration import CalibrationReport, calibration
from undiffuse.kinds.posterior.codec import ParameterCodec
from undiffuse.kinds.posterior.generation import PosteriorGeneration
from undiffuse.kinds.posterior.observation import ObservationCodec
from undiffuse.kinds.posterior.simulations import drop_failed
from undiffuse.kinds.posterior.training_set import SimulationSet
from undiffuse.parts import Config, ModelParts
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.report.comparison import Report
from undiffuse.report.sets import Sets
from undiffuse.settings import Denoising, Evaluating, Training

MOST_PASSES, FEWEST_UPDATES = 400, 1500  # More passes would only teach simulations by heart.
FINISH_SHARE = 0.03  # Of a timed run, for calibrating the width of the posteriors.


class PosteriorKind(ArrayKind):
    """The kind of simulation-based inference: a simulator's parameters, given its output."""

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

    def plan(
        self, data: Any, settings: Training, allowance: Allowance, earlier: Config | None
    ) -> Plan:
        recipe = choose_recipe(settings)
        items = SimulationSet(data, settings, allowance.device, earlier)
        count = len(items.split.trained)
        # Batches are smaller for large observations, and for few simulations.
        most = max(64, min(2**17 // items.condition.layout.size, count // 4))
        plan = make_plan(
            self,
            items,
            settings,
            allowance,
            earlier,
            recipe=items.adapt(recipe),
            backbone=BACKBONE,
            batch_size=min(allowance.batch_size(items.codec.layout), most),
        )
        return replace(
            plan,
            max_updates=max(FEWEST_UPDATES, MOST_PASSES * count // plan.batch_size),
            finish=items.calibrated_codec,
            finish_seconds=FINISH_SHARE * (settings.seconds or 0),
        )

    def denoise(self, model: ModelParts, data: Any, settings: Denoising) -> Denoise:
        """Denoise without the parameters' bounds, at which samples are reflected and means not."""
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
        return CalibrationReport(sets, [calibration, *self.sections(sets)], (), True)
