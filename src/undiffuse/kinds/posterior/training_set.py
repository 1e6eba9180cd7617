"""The training set of simulation-based inference."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from undiffuse.backbones import Inputs
from undiffuse.core import Condition
from undiffuse.ensembles import fit_inflation
from undiffuse.errors import InputError
from undiffuse.files.limits import MOST_VALUES
from undiffuse.kinds.array.codec import ArrayCodec
from undiffuse.kinds.array.training_set import ArraySet
from undiffuse.kinds.grids.training_set import Picked
from undiffuse.kinds.posterior.calibration import LEVEL, Regions
from undiffuse.kinds.posterior.codec import ParameterCodec, bounds_of
from undiffuse.kinds.posterior.form import find_form
from undiffuse.kinds.posterior.generation import PosteriorGeneration
from undiffuse.kinds.posterior.jitter import FEWEST_VALUES, Jitter
from undiffuse.kinds.posterior.observation import ObservationCodec
from undiffuse.kinds.posterior.simulations import drop_failed, rows_of
from undiffuse.parts import Config, ModelParts
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.parts.generation.matching import CONDITION_METADATA
from undiffuse.recipes import Profile
from undiffuse.settings import Sampling, Training

# For the widening: simulations, parameters, and each simulation's samples and their steps.
FEWEST_CHECKED, MOST_CHECKED, WIDEST_CHECKED, DRAWS, STEPS = 20, 400, 64, 19, 24
LIMITS, DOUBT = (1.0, 1.5), 0.15  # A posterior is never made narrower: too wide is the safe side.


class SimulationSet(ArraySet):
    """A training set of a simulator's parameters, each with its output as condition."""

    condition: ObservationCodec

    def _read(self, data: Any, settings: Training, init: Config | None) -> Cropper:
        if settings.condition is None:
            raise InputError("The earlier model was trained with a `condition`: give one.")
        cropper = super()._read(data, settings, init)
        keys = vars(settings) | {CONDITION_METADATA: init and init.origin.get(CONDITION_METADATA)}
        items, self._observed = drop_failed(cropper.items, settings.condition, keys)
        return Cropper(items, cropper.axis)

    def fit(self, cropper: Cropper, settings: Training) -> tuple[ArrayCodec, list[str]]:
        """Fit a codec, with the prior's bounds wherever the array codec has no limit."""
        codec, notices = super().fit(cropper, settings)
        limits = []
        for channel, values in enumerate(self._examples.reshape(len(self._examples), -1).T):
            low, high = bounds_of(values) if values.dtype.kind == "f" else (None, None)
            own = codec.transforms[channel] if codec.transforms else None
            free = (
                settings.floor is None and not (own and own.floor and own.floor.share),
                settings.ceiling is None and not (own and own.ceiling),
            )
            limits.append((low if free[0] else None, high if free[1] else None))
        return ParameterCodec(
            **vars(codec), limits=[] if settings.clip is False else limits
        ), notices

    def widened(self, codec: ArrayCodec, cropper: Cropper) -> ArrayCodec:
        """Move an earlier model's bounds out to any new values beyond them."""
        codec = super().widened(codec, cropper)
        assert isinstance(codec, ParameterCodec)
        limits = [
            (None if low is None else min(low, least), None if high is None else max(high, most))
            for (low, high), least, most in zip(codec.limits, codec.low, codec.high, strict=False)
        ]
        return replace(codec, limits=limits)

    def read_conditions(self, cropper: Cropper, settings: Training, init: Config | None) -> None:
        self.notices += self._observed.notices
        if self._observed.metadata:
            self.split.origin[CONDITION_METADATA] = self._observed.metadata.stored()
        self.condition = self._observation_codec(settings, init)
        size, trials = self.condition.layout.size, self.condition.form.encoder == "trials"
        wanted = "transform" in init.network if init else size >= FEWEST_VALUES and not trials
        if wanted and settings.augment is None:
            self.augmentation = Jitter(size, len(self.split.trained))

    def _observation_codec(self, settings: Training, init: Config | None) -> ObservationCodec:
        """Fit the observations' codec. Only the default network has an encoder."""
        shape = self._observed.shape_of(0)
        if init:
            assert isinstance(init.condition, ObservationCodec)
            if init.condition.shape != shape:
                raise InputError(
                    f"The earlier model takes a `condition` of shape {init.condition.shape}."
                )
            return init.condition
        usual = settings.network in ("auto", "inference")
        if not usual:
            settings.refuse(["encoder"], "belongs to the usual `network`: leave one of them out")
        rows = np.sort(self.split.trained[: max(256, MOST_VALUES // int(np.prod(shape)))])
        parameters, examples = (
            rows_of(self.items, rows).reshape(len(rows), -1),
            rows_of(self._observed, rows),
        )
        if not np.ptp(examples.astype(np.float64), 0).any():
            raise InputError("Every value of `condition` is constant: nothing to learn from it.")
        form = find_form(parameters, examples, settings.encoder if usual else "vector")
        return ObservationCodec.of(examples, form)

    @property
    def inputs(self) -> Inputs:
        form = self.condition.form
        return Inputs(len(self.classes), form.layout, form.encoder == "trials")

    @cached_property
    def profile(self) -> Profile:
        """The profile asks for steps at low noise, as a posterior may be very narrow."""
        return replace(super().profile, grid="log-snr", steps=40)

    def calibrated_codec(self, model: ModelParts) -> ParameterCodec:
        """Return the codec with the widening that the held-out simulations ask for."""
        rows, codec = self.split.held_out[:MOST_CHECKED], replace(model.codec, widening=1.0)
        usual = model.config.head == "edm" and model.config.sampler.has_score
        if len(rows) < FEWEST_CHECKED or not usual or codec.layout.size > WIDEST_CHECKED:
            return codec
        truth = rows_of(self.items, rows).reshape(len(rows), -1).astype(float)
        sampling = Sampling(condition=rows_of(self._observed, rows), draws=DRAWS, steps=STEPS)

        def hits_at(factor: float) -> np.ndarray:
            config = replace(model.config, codec=replace(codec, widening=factor))
            samples = PosteriorGeneration(ModelParts(config, model.denoiser), sampling).array()
            samples = samples.reshape(len(rows), DRAWS, -1).swapaxes(0, 1).astype(float)
            return Regions(samples, truth).hits(LEVEL)

        return replace(codec, widening=round(fit_inflation(hits_at, LEVEL, LIMITS, doubt=DOUBT), 2))

    def digests(self) -> dict[str, str]:
        return super().digests() | {"the condition": self._observed.digest()["the data"]}

    def summary(self) -> str:
        return f"{super().summary()}, each given {self.condition.form}"

    def stated(self, picked: Picked) -> Condition:
        observed = self.condition.encode(rows_of(self._observed, picked.rows))
        return super().stated(picked) | Condition.of(vector=observed)
