"""The training set of photographs in an autoencoder's latents.

The latents of a mirrored or closer view are not the latents, mirrored or enlarged. So a few views
of each photograph are encoded before training, and augmentation picks among those.
"""

import math
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from undiffuse.backbones.sizing import Allowance
from undiffuse.core import Spectrum
from undiffuse.errors import InputError
from undiffuse.files.items import Items
from undiffuse.kinds.latent.autoencoder import load_autoencoder, to_pixels
from undiffuse.kinds.latent.codec import LatentCodec
from undiffuse.kinds.latent.encoding import latents_of
from undiffuse.kinds.photo.features import Embedder
from undiffuse.kinds.photo.training_set import PhotoSet
from undiffuse.kinds.plan import Judge
from undiffuse.kinds.training_set import Split
from undiffuse.parts import ChannelCodec, Config
from undiffuse.parts.batches.augmentation import Augmentation, Mirror, Reframing
from undiffuse.parts.batches.cropper import Corners, Cropper
from undiffuse.parts.batches.rows import batch_rows
from undiffuse.recipes import Profile
from undiffuse.report.distances import kernel_distance
from undiffuse.runtime import processes
from undiffuse.runtime.devices import send
from undiffuse.settings import Training
from undiffuse.training.update import Batch, Share

EXAMPLES = 2048  # The most images that the codec and the prior are fitted to.
STEPS = 12  # Hand-set. As in pixels, a solver of first order did better than one of second.
# Hand-set: the most views of a photograph, the count of all views beyond which a mirror image of
# each is enough, and the nominal share of a run that encoding more than one of each may take.
MOST_VIEWS, ENOUGH_VIEWS, VIEWING = 12, 6000, 0.2
VIEWS = "views"  # The key of their count in a model's origin.


def transforms_of_views(views: int, count: int, seed: int) -> np.ndarray:
    """Return the `Reframing` vectors, (views, count, 4), of each view of `count` photographs.

    The first view is the photograph, the second its mirror image, and the others are closer.
    """
    vectors = Reframing(1.0).draw(views * count, np.random.default_rng([seed, 8]))
    vectors = vectors.reshape(views, count, -1).astype(np.float32)
    vectors[:2] = 0
    vectors[1:2, :, 0] = 1
    return vectors


class LatentSet(PhotoSet):
    """A training set of cached latents, so that training never calls the autoencoder.

    Args:
        autoencoder: The autoencoder's Hub id, or the path of its folder.
    """

    codec: LatentCodec
    alignment = 0.5

    def __init__(
        self,
        items: Items,
        autoencoder: str,
        settings: Training,
        allowance: Allowance,
        init: Config | None,
    ) -> None:
        self._name, self._network = autoencoder, load_autoencoder(autoencoder)
        # A network that is told only of mirroring can be given no closer views.
        self._only_mirrors = bool(init and init.network.get("transform") == Mirror.size)
        super().__init__(items, settings, allowance, init)

    def operations(self, items: Items) -> float:
        pixels = math.prod(items.shape_of(0)[:2])
        return super().operations(items) + pixels * self._network.operations

    def _count_views(self, items: Items, settings: Training, init: Config | None) -> int:
        if settings.augment is False or not (isinstance(settings.network, str) or settings.augment):
            return 1
        if init and self._allowance.resuming:
            return int(init.origin.get(VIEWS, 2))
        count = len(self.prepared)
        affordable = self._allowance.passes(VIEWING, self.operations(items)) // count
        wanted = 2 if self._only_mirrors else min(MOST_VIEWS, max(2, ENOUGH_VIEWS // count))
        fewest = 2 if settings.augment or not settings.seconds else 1
        return processes.first(lambda: max(fewest, min(wanted, affordable)))

    def choose_split(self, items: Items, settings: Training, init: Config | None) -> Split:
        """Split the photographs, and decide how many views there are of each."""
        split = super().choose_split(items, settings, init)
        views = self._count_views(items, settings, init)
        self._items, self._trained = items, split.trained
        self._transforms = transforms_of_views(views, len(self.prepared), settings.seed)
        return replace(split, origin=split.origin | {VIEWS: views})

    @cached_property
    def _latents(self) -> np.ndarray:
        """The latents of each view of each prepared photograph: (views, N, C, h, w)."""
        views, count, _ = self._transforms.shape
        transforms = torch.from_numpy(self._transforms).flatten(0, 1)

        def pixels_of(numbers: range) -> Tensor:
            pixels = to_pixels(self._items.gather(self.prepared[np.asarray(numbers) % count]))
            return Reframing().apply(pixels, transforms[numbers]).clamp(-1, 1)

        device, track = self._allowance.device, self._allowance.track
        latents = latents_of(pixels_of, views * count, self._network, device, track)
        return latents.reshape(views, count, *latents.shape[1:])

    def fit(self, cropper: Cropper, settings: Training) -> tuple[LatentCodec, list[str]]:
        pixels = ChannelCodec.fit(
            cropper.items, self._examples, cropper.axis, False, self._held_out
        )
        some = self._latents[0, np.sort(self.places(self._trained[:EXAMPLES]))]
        centre = some.mean((0, 2, 3), np.float64)
        codec = LatentCodec(
            **asdict(replace(pixels, low=[0.0] * 3, high=[255.0] * 3)),
            autoencoder=self._name,
            digest=self._network.digest,
            latents=some.shape[1:],
            centre=centre.tolist(),
            spread=float((some - centre[:, None, None].astype(np.float32)).std()),
        )
        return codec, []

    def kept(self, codec: ChannelCodec, cropper: Cropper) -> tuple[LatentCodec, list[str]]:
        assert isinstance(codec, LatentCodec)
        if not codec.takes(self._examples) or self._network.digest != codec.digest:
            raise InputError(f"The earlier model is of {codec}: keep its `size` and `autoencoder`.")
        return replace(codec, autoencoder=self._name), []

    def choose_augmentation(self, wanted: bool | None) -> Augmentation | None:
        if len(self._transforms) == 1:
            return None
        return Mirror() if self._only_mirrors else Reframing()

    def fits_on_device(self) -> bool:
        return False

    def load(self, rows: np.ndarray, corners: Corners) -> Tensor:
        return self.codec.scaled(torch.from_numpy(self._latents[0, self.places(rows)]))

    def stream(
        self, size: int, seed: int, augmentation: Augmentation | None
    ) -> Callable[[int], Batch]:
        """Return batches in which each photograph is one of its views, and the network is told."""
        plain, team = super().stream(size, seed, None), processes.team
        if not augmentation:
            return plain
        # The photograph and its mirror image are at least as likely as all closer views together.
        chances = np.ones(len(self._transforms))
        chances[:2] = max(1, (len(chances) - 2) / 2)

        def numbered(number: int) -> Share:
            clean, condition, draws = plain(number)
            rng = np.random.default_rng([seed, number, 5])
            views = rng.choice(len(chances), size, p=chances / chances.sum())
            rows = batch_rows(self.split.trained, size, seed, number)
            picked = views[team.rank :: team.size], self.places(rows[team.rank :: team.size])
            transforms = torch.from_numpy(self._transforms[picked][:, : augmentation.size])
            _, condition = augmentation(clean, condition, send(transforms, self.device))
            latents = self.codec.scaled(torch.from_numpy(self._latents[picked]))
            return Share(send(latents, self.device), condition, draws)

        return numbered

    def encoded_examples(self) -> Tensor:
        return self.load(np.sort(self.split.trained[:EXAMPLES]), None)

    @cached_property
    def profile(self) -> Profile:
        return Profile(Spectrum.fit(self.encoded_examples()), "ancestral", STEPS)

    def judge(self) -> Judge | None:
        """Compare samples in ResNet-18's features, unless decoding them would take too long."""
        if self._embeddings is None or not self._network.is_tiny:
            return None
        vectors = self._embeddings.vectors[self.places(self.judged_rows())]
        reference = torch.from_numpy(vectors.astype(np.float32))
        mean, scale = reference.mean(0), reference.std(0).mean()
        describe = Embedder(self._side, self.device)

        def distance(samples: Tensor) -> float:
            images = np.concatenate(
                [self.codec.decode(x.to(self.device)) for x in samples.split(64)]
            )
            found = torch.from_numpy(describe(images).vectors)
            return kernel_distance((reference - mean) / scale, (found - mean) / scale)

        return distance
