"""Samples of photographs, each with a representation that is drawn for it."""

import torch

from undiffuse.core import Condition
from undiffuse.kinds.grids.generation import GridGeneration
from undiffuse.kinds.photo import representations
from undiffuse.kinds.photo.features import PerceptualFeatures
from undiffuse.parts import ChannelCodec, ModelParts
from undiffuse.parts.generation import Start, Teaching
from undiffuse.runtime.devices import pick_precision
from undiffuse.settings import Sampling

CANDIDATES = 128  # Hand-set. An edit takes the representation that best suits its image.


class PhotoGeneration(GridGeneration):
    """Samples of photographs. A model with a perceptual loss draws a representation for each."""

    def __init__(
        self, model: ModelParts[ChannelCodec], settings: Sampling, always_labelled: bool = False
    ) -> None:
        super().__init__(model, settings, always_labelled)
        self.default_batch_size *= 4  # The network's fine stages are narrow, so more images fit.
        self._prior: representations.Prior | None = None
        if tensors := model.attachments.get(representations.NAME):
            moved = {name: tensor.to(model.device) for name, tensor in tensors.items()}
            self._prior = representations.Prior(**moved)
            self.teaching = Teaching(
                can_use_data=self.teaching.can_use_data,
                draw_condition=self._prior.draw,
                student_attachments={representations.NAME: tensors},
                load_features=self._load_features,
            )

    def _load_features(self) -> PerceptualFeatures:
        precision = pick_precision(self.settings.precision or "auto", self.model.device)
        return PerceptualFeatures(self.model.codec, precision).to(self.model.device)

    @torch.no_grad()
    def _best_for_editing(self, rows: range, start: Start) -> Condition:
        """Draw several conditions, and pick the one with which each original is best denoised.

        Any other would pull the edit towards an unrelated photograph.
        """
        clean, noise, level = start.originals, start.noise, self.plan.levels[0]
        assert clean is not None and self._prior
        draws, conditions, errors = self.draws(rows, 11), [], []
        for _ in range(CANDIDATES):
            conditions.append(self._prior.draw(self.condition(rows, draws), draws.normal(noise)))
            estimate = self.model.denoiser(level.mix(clean, noise), level, conditions[-1]).clean
            errors.append((estimate - clean).square().flatten(1).mean(1))
        best = torch.stack(errors).argmin(0)
        return Condition.join(conditions)[best * len(rows) + torch.arange(len(rows)).to(best)]

    def start(self, rows: range) -> Start:
        """Add a representation to the start's condition.

        Unguided from stated noise, a diffusion model gets none, so that sampling inverts `encode`.
        """
        start, stated = super().start(rows), self.settings.noise is not None
        if not self._prior or (
            stated and not self.guidance and self.model.config.sampler.has_score
        ):
            return start
        if self.originals and self.plan.solvers:
            return start._replace(condition=self._best_for_editing(rows, start))
        return start._replace(condition=self._prior.draw(start.condition, start.noise))
