"""Samples of a posterior, for given observations."""

import warnings

from undiffuse.core import Denoiser
from undiffuse.kinds.grids.generation import GridGeneration
from undiffuse.kinds.posterior.observation import ObservationCodec
from undiffuse.kinds.posterior.widening import Widened
from undiffuse.kinds.posterior.writer import PosteriorWriter
from undiffuse.parts import ChannelCodec, ModelParts
from undiffuse.parts.generation import Writer
from undiffuse.parts.samplers import Plan
from undiffuse.settings import Sampling

STRANGE = 1.0  # An observation so many standard deviations beyond every simulation gets a warning.


class PosteriorGeneration(GridGeneration):
    """Samples of parameters, widened by the factor that held-out simulations called for."""

    def __init__(
        self, model: ModelParts[ChannelCodec], settings: Sampling, always_labelled: bool = False
    ) -> None:
        super().__init__(model, settings, always_labelled)
        assert isinstance(model.config.condition, ObservationCodec)
        self._observation = model.config.condition
        most = 2**21 // self._observation.layout.size  # Each sample has a copy of its observation.
        self.default_batch_size = max(1, min(self.default_batch_size, most))

    def make_plan(self, denoiser: Denoiser) -> Plan:
        """Widen the posterior. Stated noise keeps the model's own ODE, which `encode` inverts."""
        factor = getattr(self.model.codec, "widening", 1)
        own = self.settings.stated("noise", "from_") or not self.model.config.sampler.has_score
        widens = factor != 1 and self.conditions.items and not own
        return super().make_plan(Widened(denoiser, factor) if widens else denoiser)

    def writer(self) -> Writer:
        given = self.conditions.items
        if given and any(self._observation.strangeness(x) > STRANGE for _, x in given.chunks()):
            warnings.warn(
                "A value of `condition` lies far outside all that the model was trained on, so its "
                "samples are not to be trusted. Are the units the same?",
                stacklevel=5,
            )
        return PosteriorWriter(self, self.model.codec, given, self.originals)
