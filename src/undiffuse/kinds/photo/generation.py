"""Samples of photographs, each with a representation that is drawn for it."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from undiffuse.core import Condition, Draws
from undiffuse.kinds.grids.generation import GridGeneration
from undiffuse.kinds.photo import representations
from undiffuse.kinds.photo.features import PerceptualFeatures
from undiffuse.parts.generation.generation import Start
from undiffuse.parts.model import Attachments
from undiffuse.runtime.devices import pick_precision

CANDIDATES = (
    128  # Hand-set. Representations, of which an edit takes the one that suits its picture.
)


class PhotoGeneration(GridGeneration):
    @property
    def usual_batch_size(self) -> int:
        """The network works on large patches, so more pictures fit in the cache."""
        return 4 * super().usual_batch_size

    @cached_property
    def _mixture(self) -> representations.Prior | None:
        tensors = self.model.attachments.get(representations.NAME)
        moved = {name: tensor.to(self.model.device) for name, tensor in (tensors or {}).items()}
        return representations.Prior(**moved) if tensors else None

    @property
    def draws_own(self) -> bool:
        return representations.NAME in self.model.attachments

    @property
    def needed(self) -> Attachments:
        return {k: v for k, v in self.model.attachments.items() if k == representations.NAME}

    def perception(self) -> Callable[[Tensor], list[Tensor]] | None:
        if not self.draws_own:
            return None
        precision = pick_precision(self.settings.precision or "auto", self.model.device)
        return PerceptualFeatures(self.model.codec, precision).to(self.model.device)

    def completed(self, condition: Condition, noise: Tensor) -> Condition:
        return self._mixture.draw(condition, noise) if self._mixture else condition

    def _suited(self, rows: range, noise: Tensor) -> Condition:
        """Of some drawn conditions, that with which each edited picture is best denoised.

        Any other would pull the edit towards an unrelated photograph.
        """
        clean, level = self.edited(rows), self.plan.levels[0]
        draws, conditions, errors = Draws([self.settings.seed, 11], rows, self.block), [], []
        for _ in range(CANDIDATES):
            conditions.append(self.completed(self.condition(rows, draws), draws.normal(noise)))
            estimate = self.model.denoiser(level.mix(clean, noise), level, conditions[-1]).clean
            errors.append((estimate - clean).square().flatten(1).mean(1))
        best = torch.stack(errors).argmin(0)
        return Condition.join(conditions)[best * len(rows) + torch.arange(len(rows)).to(best)]

    def start(self, rows: range) -> Start:
        """Unguided from stated noise, a diffusion model is given nothing: it inverts `encode`."""
        start, stated = super().start(rows), self.settings.noise is not None
        if stated and not self.guidance and self.model.config.sampler.has_score:
            return start
        if self.settings.from_ is not None and self.draws_own and self.plan.solvers:
            return start._replace(condition=self._suited(rows, start.noise))
        return start._replace(condition=self.completed(start.condition, start.noise))
