"""Samples of noisy data have its size, also where training cropped it unasked."""

from undiffuse.kinds.grids.generation import GridGeneration
from undiffuse.parts.generation import Generation


class WholeFrames(GridGeneration):
    @property
    def usual_size(self) -> tuple[int, ...]:
        return tuple(self.model.config.origin["whole"])


class NoisyGeneration(GridGeneration):
    def for_user(self) -> Generation:
        config, noise = self.model.config, self.settings.noise
        of_crops = noise is not None and getattr(noise, "shape", ())[1:] == config.codec.shape
        if "whole" not in config.origin or of_crops or not config.sampler.has_score:
            return self
        return WholeFrames(self.model, self.settings)
