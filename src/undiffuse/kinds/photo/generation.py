"""Samples of photographs, each with a representation that is drawn for it."""

from functools import cached_property

from torch import Tensor

from undiffuse.core import Condition
from undiffuse.generation.generation import Start
from undiffuse.kinds.grids.generation import GridGeneration
from undiffuse.kinds.photo import representations
from undiffuse.parts.model import Attachments


class PhotoGeneration(GridGeneration):
    @property
    def usual_batch_size(self) -> int:
        """The network works on large patches, so more pictures fit in the cache."""
        return 4 * super().usual_batch_size

    @cached_property
    def _mixture(self) -> representations.Mixture | None:
        tensors = self.model.attachments.get(representations.NAME)
        moved = {name: tensor.to(self.model.device) for name, tensor in (tensors or {}).items()}
        return representations.Mixture(**moved) if tensors else None

    @property
    def draws_own(self) -> bool:
        return representations.NAME in self.model.attachments

    @property
    def needed(self) -> Attachments:
        return {k: v for k, v in self.model.attachments.items() if k == representations.NAME}

    def completed(self, condition: Condition, noise: Tensor) -> Condition:
        return self._mixture.draw(condition, noise) if self._mixture else condition

    def start(self, rows: range) -> Start:
        """Unguided from stated noise, a diffusion model is given nothing: it inverts `encode`."""
        start, stated = super().start(rows), self.settings.noise is not None
        if stated and not self.guidance and self.model.config.sampler.has_score:
            return start
        return start._replace(condition=self.completed(start.condition, start.noise))
