"""Samples of a model of noisy data, at the data's size even if training cropped it unasked."""

import warnings

from undiffuse.kinds.grids.generation import GridGeneration
from undiffuse.parts import ChannelCodec, ModelParts
from undiffuse.parts.generation import Writer
from undiffuse.settings import Sampling

SMOOTHER = (
    "This model learned from noisy items alone. Structure above their noise is sampled; finer "
    "detail cannot be, so each sample is the mean over it, and is smoother than clean data. A few "
    "`clean` items in training would teach that detail."
)


def _uncropped_size(model: ModelParts[ChannelCodec], settings: Sampling) -> tuple[int, ...] | None:
    """Return the size of the training frames, or None if the samples are to be crops.

    A student cannot sample in tiles, and stated noise of a crop's shape asks for crops.
    """
    config = model.config
    of_crops = getattr(settings.noise, "shape", ())[1:] == config.codec.shape
    if "whole" not in config.origin or of_crops or not config.sampler.has_score:
        return None
    return tuple(config.origin["whole"])


class NoisyGeneration(GridGeneration):
    """Samples that are crops for previews and distillation, and whole frames for the user."""

    def __init__(
        self, model: ModelParts[ChannelCodec], settings: Sampling, always_labelled: bool = False
    ) -> None:
        size = None if settings.noise is None else _uncropped_size(model, settings)
        super().__init__(model, settings, always_labelled, size)

    def writer(self) -> Writer:
        if self.model.config.span[0] >= self.model.codec.noise_level:
            warnings.warn(SMOOTHER, stacklevel=2)
        size = _uncropped_size(self.model, self.settings)
        if size in (None, self.layout.spatial):
            return super().writer()
        return GridGeneration(self.model, self.settings, size=size).writer()
