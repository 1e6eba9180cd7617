"""The class-conditional diffusion transformer: Peebles and Xie 2023, arXiv:2212.09748."""

import torch
from torch import Tensor

from undiffuse.core import Condition
from undiffuse.pretrained.families.base import Family


class DiT(Family):
    """A DiT checkpoint. Any learned variance in its output is ignored, as in its pipeline."""

    name, denoiser_part = "DiTPipeline", "transformer"

    @property
    def guidance(self) -> float:
        return 4.0

    @property
    def resizable(self) -> bool:
        return False

    @property
    def classes(self) -> list[list[str]]:
        names = self.checkpoint.index.get("id2label") or {}
        listed = (names.get(str(row), "") for row in range(self.settings()["num_embeds_ada_norm"]))
        return [[name.strip() for name in each.split(",") if name] for each in listed]

    def negative(self, prompt: str | None) -> Condition:
        """Return the null class, whose index follows the last class's."""
        return Condition.of(label=torch.tensor([len(self.classes)], device=self.device))

    def predict(self, x: Tensor, timestep: Tensor, condition: Condition) -> Tensor:
        output = self.network(x, timestep=timestep, class_labels=condition.values("label")).sample
        return output[:, : x.shape[1]]


FAMILY = DiT
