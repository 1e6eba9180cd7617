"""Photographs to train on: augmented, and each with its representation."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from undiffuse.backbones import Inputs
from undiffuse.core import Condition
from undiffuse.core.heads import Head
from undiffuse.kinds.array.training_set import ArraySet
from undiffuse.kinds.grids.training_set import Picked
from undiffuse.kinds.photo import representations
from undiffuse.kinds.photo.alignment import Aligned
from undiffuse.kinds.photo.features import Embedder, PerceptualFeatures
from undiffuse.kinds.photo.preparing import Photographs
from undiffuse.kinds.plan import Judge
from undiffuse.nets import UNet
from undiffuse.parts import Config
from undiffuse.parts.batches.augmentation import Augmentation, Reframing
from undiffuse.parts.layout import Layout
from undiffuse.parts.model import Attachments
from undiffuse.recipes import Profile
from undiffuse.report.distances import kernel_distance
from undiffuse.runtime.devices import pick_precision
from undiffuse.settings import Training

# Hand-set. The fewer the pictures, the sooner a sharp vector would serve as a key to one of them.
SHARPEST, ENOUGH = 0.3, 3000
MOST_ZOOMED, FEW = 0.6, 400  # Closer views are blurred, so only few pictures are worth many.


class PhotoSet(ArraySet):
    """A training set of photographs, each with its pretrained features if the run uses those."""

    def __init__(
        self, data: Photographs, settings: Training, device: torch.device, init: Config | None
    ) -> None:
        super().__init__(data.items, replace(settings, labels=None), device, init)
        self.chooses_guidance = True
        self._embeddings, self._vectors = data.embeddings, None
        self._precision = pick_precision(settings.precision, device)
        self._blur = SHARPEST * max(1, ENOUGH / len(self.split.trained)) ** 0.5
        if data.embeddings is not None:
            self._vectors = representations.project(data.embeddings.vectors, self.split.trained)
        self._is_new_data = bool(init and init.origin.get("digest") != self.split.origin["digest"])

    def choose_augmentation(self, wanted: bool | None) -> Augmentation | None:
        zoomed = min(MOST_ZOOMED, FEW / len(self.split.trained))
        return None if wanted is False else Reframing(zoomed)

    @property
    def inputs(self) -> Inputs:
        vector = None if self._vectors is None else Layout(representations.SIZE)
        return Inputs(len(self.classes), vector)

    def initialise(self, head: Head) -> None:
        """Reset the layer that reads representations, if the data is new.

        Representations are principal components, which mean something else for other photographs.
        """
        super().initialise(head)
        for name, weight in head.named_parameters() if self._is_new_data else ():
            if name.endswith("embed.vector.weight"):
                nn.init.zeros_(weight)

    def attachments(self) -> Attachments:
        """Return the mixture from which a sample draws its representation."""
        if self._vectors is None:
            return {}
        rows = self.split.trained[: representations.MOST_KEPT]
        labels = torch.from_numpy(self._labels[rows] if self.classes else np.zeros_like(rows))
        mixture = representations.Prior.of(
            self._vectors[rows], labels, len(self.classes), self._blur
        )
        return {representations.NAME: dict(vars(mixture))}

    def stated(self, picked: Picked) -> Condition:
        if self._vectors is None:
            return super().stated(picked)
        noise = picked.rng.standard_normal((picked.size, representations.SIZE), np.float32)
        vector = representations.add_noise(
            self._vectors[picked.rows], torch.from_numpy(noise[picked.part]), self._blur
        )
        return super().stated(picked) | Condition.of(vector=vector)

    def given(self, picked: Picked) -> Condition:
        if self._embeddings is None:
            return super().given(picked)
        maps = torch.from_numpy(self._embeddings.maps[picked.rows]).float()
        return super().given(picked) | Condition.of(features=maps)

    def with_alignment(self, objective: nn.Module, network: nn.Module) -> nn.Module:
        """Add the loss that aligns a U-Net's innermost stage with the pretrained features."""
        if self._embeddings is None or not isinstance(network, UNet):
            return objective
        channels = self._embeddings.maps.shape[1]
        return Aligned(objective, *network.innermost(), channels).to(self.device)

    @cached_property
    def profile(self) -> Profile:
        features = (
            None if self._vectors is None else PerceptualFeatures(self.codec, self._precision)
        )
        return replace(super().profile, features=features)

    def digests(self) -> dict[str, str]:
        return super().digests() | {"the use of features": str(self._vectors is not None)}

    def judge(self) -> Judge | None:
        if self._embeddings is None:
            return super().judge()
        reference = torch.from_numpy(
            self._embeddings.vectors[self.judged_rows()].astype(np.float32)
        )
        mean, scale, describe = reference.mean(0), reference.std(0).mean(), Embedder(self.device)

        def distance(samples: Tensor) -> float:
            found = torch.from_numpy(describe(self.codec.decode(samples)).vectors)
            return kernel_distance((reference - mean) / scale, (found - mean) / scale)

        return distance
