"""Photographs to train on: augmented, and each with its representation and its caption."""

import json
import zlib
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import nn

from undiffuse.backbones import Inputs
from undiffuse.backbones.sizing import Allowance
from undiffuse.core import Condition
from undiffuse.core.heads import Head
from undiffuse.errors import InputError
from undiffuse.files.items import Items
from undiffuse.kinds.array.training_set import ArraySet
from undiffuse.kinds.grids.training_set import Picked
from undiffuse.kinds.photo import captions, features, preparing, representations, sentences
from undiffuse.kinds.photo.alignment import Aligned
from undiffuse.kinds.photo.features import PerceptualFeatures
from undiffuse.kinds.training_set import Split
from undiffuse.nets import UNet
from undiffuse.nets.layers import TextInput
from undiffuse.parts import Config
from undiffuse.parts.batches.augmentation import Augmentation, Reframing
from undiffuse.parts.layout import Layout
from undiffuse.parts.model import Attachments
from undiffuse.recipes import Profile, Recipe
from undiffuse.runtime import processes
from undiffuse.runtime.devices import pick_precision
from undiffuse.settings import Training

# Hand-set. The fewer the pictures, the sooner a sharp vector would serve as a key to one of them.
SHARPEST, ENOUGH = 0.3, 3000
MOST_ZOOMED, FEW = 0.6, 400  # Closer views are blurred, so only few pictures are worth many.
JUDGED = 1000  # The photographs that samples are compared with, to choose their guidance.


class PhotoSet(ArraySet):
    """A training set of photographs, each with its pretrained features if the run uses those.

    A timed run takes only as many of the photographs as it can afford to prepare.

    Attributes:
        prepared: The indices of the photographs in the split, in order.
        alignment: The weight of the alignment loss, which is hand-set.
    """

    alignment = 1.0

    def __init__(
        self, items: Items, settings: Training, allowance: Allowance, init: Config | None
    ) -> None:
        self._allowance, device = allowance, allowance.device
        self._side = features.embedding_side(*items.shape_of(0)[:2])
        if init:  # Its representations have their meaning only at its own side.
            self._side = init.origin.get(preparing.EMBEDDED, features.EMBEDDING_SIDE)
        self._uses_features, notices = preparing.uses_features(items, settings)
        self._texts, about_captions = captions.embed_captions(items, settings, init)
        super().__init__(items, replace(settings, labels=None), device, init)
        self.notices += notices + about_captions
        if len(self.prepared) < len(items):
            self.notices.append(
                f"There is time to prepare {len(self.prepared):,} of the {len(items):,} "
                "photographs, which are picked at random. With more `minutes`, more are used."
            )
        self.chooses_guidance = True
        self._embeddings, self._vectors = None, None
        self._precision = pick_precision(settings.precision, device)
        self._blur = SHARPEST * max(1, ENOUGH / len(self.split.trained)) ** 0.5
        if self._uses_features:
            self._embeddings = features.embeddings(
                items, self.prepared, self._side, device, allowance.track
            )
            trained = self.places(self.split.trained)
            self._vectors = representations.project(self._embeddings.vectors, trained)
        self._is_new_data = init is not None and any(
            init.origin.get(key) != self.split.origin.get(key)
            for key in ("digest", preparing.PREPARED)
        )

    def operations(self, items: Items) -> float:
        """Return the operations that preparing one photograph takes."""
        return self._side**2 * features.OPERATIONS * self._uses_features

    def choose_split(self, items: Items, settings: Training, init: Config | None) -> Split:
        split, count = super().choose_split(items, settings, init), len(items)
        if init and self._allowance.resuming:
            count = init.origin.get(preparing.PREPARED, count)
        elif settings.seconds and (operations := self.operations(items)):
            affordable = self._allowance.passes(preparing.PREPARING, operations)
            count = processes.first(lambda: max(preparing.FEWEST_PREPARED, affordable))
        if count < len(items):
            split = preparing.shortened(split, items.labels, count)
        self.prepared = np.union1d(split.trained, split.held_out)
        return replace(split, origin=split.origin | {preparing.EMBEDDED: self._side})

    def places(self, rows: np.ndarray) -> np.ndarray:
        """Return where the photographs `rows` are among those that were prepared."""
        return np.searchsorted(self.prepared, rows)

    def judged_rows(self) -> np.ndarray:
        """Return the validation items, and then training items, as a small set is a noisy judge."""
        return np.sort(np.concatenate([self.split.held_out, self.split.trained])[:JUDGED])

    def choose_augmentation(self, wanted: bool | None) -> Augmentation | None:
        zoomed = min(MOST_ZOOMED, FEW / len(self.split.trained))
        return None if wanted is False else Reframing(zoomed)

    @property
    def inputs(self) -> Inputs:
        vector = None if self._vectors is None else Layout(representations.SIZE)
        return Inputs(len(self.classes), vector, text=0 if self._texts is None else sentences.SIZE)

    def adapt(self, recipe: Recipe) -> Recipe:
        if self._texts is not None:
            shift = captions.level_shift(self._texts, self.items, self.split.trained)
            recipe = replace(recipe, shift=shift)
        return super().adapt(recipe)

    def summary(self) -> str:
        count = 0 if self._texts is None else int(self._texts.any(1).sum())
        return super().summary() + f", {count:,} captions" * bool(count)

    def initialise(self, head: Head) -> None:
        """Fit the layer that reads captions, and for new data reset that of representations.

        Representations are principal components, which mean something else for other photographs.
        """
        super().initialise(head)
        for name, weight in head.named_parameters() if self._is_new_data else ():
            if name.endswith("embed.vector.weight"):
                nn.init.zeros_(weight)
        for layer in head.modules() if self._texts is not None else ():
            if isinstance(layer, TextInput):
                layer.fit(self._trained_texts)

    @property
    def _trained_texts(self) -> torch.Tensor:
        assert self._texts is not None
        texts = self._texts[self.split.trained]
        if not texts.any():
            raise InputError("Only held-out images have captions: give more, or `holdout=0`.")
        return texts[texts.any(1)]

    def attachments(self) -> Attachments:
        """Return the mixture from which a sample draws its representation and its caption."""
        most = representations.MOST_KEPT if self._texts is None else captions.MOST_KEPT
        rows = self.split.trained[:most]
        labels = torch.from_numpy(self._labels[rows] if self.classes else np.zeros_like(rows))
        centres = torch.zeros(len(rows), 0)
        if self._vectors is not None:
            centres = self._vectors[self.places(rows)]
        if self._texts is not None:
            prior = captions.CaptionPrior.of(self._texts[rows], centres, labels, self._blur)
            return {captions.NAME: dict(vars(prior))}
        if self._vectors is None:
            return {}
        mixture = representations.Prior.of(centres, labels, len(self.classes), self._blur)
        return {representations.NAME: dict(vars(mixture))}

    def stated(self, picked: Picked) -> Condition:
        condition = super().stated(picked)
        if self._texts is not None:
            condition |= captions.as_text(self._texts[picked.rows])
        if self._vectors is None:
            return condition
        noise = picked.rng.standard_normal((picked.size, representations.SIZE), np.float32)
        vector = self._vectors[self.places(picked.rows)]
        vector = representations.add_noise(vector, torch.from_numpy(noise[picked.part]), self._blur)
        return condition | Condition.of(vector=vector)

    def given(self, picked: Picked) -> Condition:
        if self._embeddings is None:
            return super().given(picked)
        maps = torch.from_numpy(self._embeddings.maps[self.places(picked.rows)]).float()
        return super().given(picked) | Condition.of(features=maps)

    def with_alignment(self, objective: nn.Module, network: nn.Module) -> nn.Module:
        """Add the loss that aligns a U-Net's innermost stage with the pretrained features."""
        if self._embeddings is None or not isinstance(network, UNet):
            return objective
        channels = self._embeddings.maps.shape[1]
        return Aligned(objective, *network.innermost(), channels, self.alignment).to(self.device)

    @cached_property
    def profile(self) -> Profile:
        network = PerceptualFeatures(self.codec, self._precision) if self._uses_features else None
        return replace(super().profile, features=network)

    def digests(self) -> dict[str, str]:
        used = None if self._texts is None else self.items.captions
        return super().digests() | {
            "the use of features": str(self._vectors is not None),
            "the captions": f"{zlib.crc32(json.dumps(used).encode()):08x}",
        }
