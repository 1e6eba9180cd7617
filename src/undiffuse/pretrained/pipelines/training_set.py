"""The training set of a pipeline's LoRA: latents and text embeddings, which are computed once."""

import json
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import Condition, Spectrum
from undiffuse.errors import InputError
from undiffuse.files.disk.cache import Notes, cached
from undiffuse.files.items import Items
from undiffuse.kinds import Cropper, Split, TrainingSet
from undiffuse.kinds.latent.autoencoder import to_pixels
from undiffuse.kinds.latent.encoding import latents_of
from undiffuse.parts.batches.rows import batch_rows
from undiffuse.pretrained.families.base import Family
from undiffuse.pretrained.families.loading import offloading_for
from undiffuse.pretrained.pipelines.codec import PipelineCodec
from undiffuse.recipes import Profile
from undiffuse.runtime.devices import send
from undiffuse.runtime.progress import Track


class _Texts:
    """The conditions of some prompts, in a memory-mapped table that the cache keeps."""

    def __init__(self, family: Family, prompts: list[str], track: Track) -> None:
        def compute(notes: Notes) -> Iterator[np.ndarray]:
            for (prompt,) in track(([prompt] for prompt in prompts), len(prompts)):
                parts = {k: p.values[0] for k, p in family.embedding(prompt).parts.items()}
                notes |= {name: [*values.shape] for name, values in parts.items()}
                row = torch.cat([values.flatten().to(family.dtype) for values in parts.values()])
                yield row.cpu().view(torch.uint8).numpy()  # NumPy has no bfloat16.

        checkpoint, encoders = family.checkpoint, family.present_encoders
        weights = [(checkpoint.digest(part), checkpoint.config(part)) for part in encoders]
        key = "prompts", checkpoint.source, weights, str(family.dtype), prompts
        self._table, self._shapes = cached(key, compute)
        self._places, self._dtype = {text: row for row, text in enumerate(prompts)}, family.dtype

    def __call__(self, prompts: list[str]) -> Condition:
        rows = torch.from_numpy(np.stack([self._table[self._places[text]] for text in prompts]))
        sizes = [int(np.prod(shape)) for shape in self._shapes.values()]
        parts = zip(self._shapes.items(), rows.view(self._dtype).split(sizes, 1), strict=True)
        return Condition.of(**{name: flat.unflatten(1, shape) for (name, shape), flat in parts})


class PipelineSet(TrainingSet[PipelineCodec]):
    """Images in buckets, with their captions. Each batch is of one bucket.

    The encoders run first, without the denoising network. `codec` then has a family that loads that
    network, and no text encoder.

    Args:
        codec: The checkpoint's codec, whose family has the run's device and precision.
    """

    def __init__(
        self, items: Items, split: Split, codec: PipelineCodec, seed: int, track: Track
    ) -> None:
        family, self._captions = codec.family, items.captions or [""] * len(items)
        encoding = replace(family, left_out=(family.denoiser_part,))
        training = replace(family, left_out=(*family.present_encoders,))
        for stage in training, encoding:  # Each refuses before anything is downloaded.
            offloading_for(stage)
        prompts = sorted({"", *self._captions})
        self._buckets: defaultdict[tuple[int, ...], list[int]] = defaultdict(list)
        for row in range(len(items)):
            self._buckets[items.shape_of(row)].append(row)
        self._latents = self._encode(encoding, items, track)
        self._texts = _Texts(encoding, prompts, track)
        previewed = next(filter(None, self._captions), ""), ""
        encoded = {text: self._texts([text]).to(family.device) for text in previewed}
        codec = codec.at(replace(training, encoded=encoded), (codec.shape[0], codec.shape[1]))
        super().__init__(Cropper(items, 3, crop=1), split, codec, seed, family.device)
        if cut := sum(not _is_read_whole(family, prompt) for prompt in prompts):
            most = family.token_limit[1]
            self.notices.append(f"Only the first {most} tokens of {cut:,} caption(s) are read.")
        if items.captions is None:
            self.notices.append("The images have no captions: say what they show with `prompt`.")

    def _encode(self, family: Family, items: Items, track: Track) -> dict[int, np.ndarray]:
        """Return the autoencoder's mean latents of each image, by its row."""
        found: dict[int, np.ndarray] = {}
        for rows in map(np.array, self._buckets.values()):

            def pixels_of(numbers: range, rows: np.ndarray = rows) -> Tensor:
                return to_pixels(items.gather(rows[numbers]))

            latents = latents_of(pixels_of, len(rows), family.autoencoder, family.device, track)
            found |= zip(rows.tolist(), latents, strict=True)
        return found

    @cached_property
    def profile(self) -> Profile:
        return Profile(Spectrum(), "ddim", self.codec.family.steps)

    def digests(self) -> dict[str, str]:
        captions = zlib.crc32(json.dumps(self._captions).encode())
        return super().digests() | {"the captions": f"{captions:08x}"}

    def summary(self) -> str:
        shapes = ", ".join(f"{len(rows):,} at {h}x{w}" for (h, w, _), rows in self._buckets.items())
        return f"{len(self.items):,} images ({shapes}), {sum(map(bool, self._captions)):,} captions"

    def batch(self, size: int, seed: int, number: int, held_out: bool) -> tuple[Tensor, Condition]:
        """Take the next image of a shuffled epoch, and fill the batch at random from its bucket.

        So every image is equally likely, however small its bucket is.
        """
        (first,) = batch_rows(self.rows(held_out), 1, seed, number)
        bucket = np.intersect1d(self._buckets[self.items.shape_of(first)], self.rows(held_out))
        others = np.random.default_rng([seed, number]).permutation(bucket[bucket != first])
        rows = np.resize([first, *others], size).tolist()
        latents = torch.from_numpy(np.stack([self._latents[row] for row in rows]))
        condition = self._texts([self._captions[row] for row in rows])
        return send(self.codec.family.scaled(latents), self.device), condition.to(self.device)


def _is_read_whole(family: Family, prompt: str) -> bool:
    try:
        family.check_length(prompt, "A caption")
    except InputError:
        return False
    return True
