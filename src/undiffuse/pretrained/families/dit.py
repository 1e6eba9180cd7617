"""DiT, which is told a class: Peebles and Xie 2023, arXiv:2212.09748."""

import torch
from torch import Tensor

from undiffuse.core import Condition
from undiffuse.pretrained.families.base import Family


class DiT(Family):
    """Its output may go on with a learned variance. The pipeline uses none of that, nor do we."""

    name, denoising = "DiTPipeline", "transformer"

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
        """The row after the last class stands for none."""
        return Condition.of(label=torch.tensor([len(self.classes)], device=self.device))

    def predict(self, x: Tensor, timestep: Tensor, condition: Condition) -> Tensor:
        output = self.network(x, timestep=timestep, class_labels=condition.values("label")).sample
        return output[:, : x.shape[1]]


FAMILY = DiT
