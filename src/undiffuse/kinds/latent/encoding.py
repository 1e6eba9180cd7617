"""Computing and caching the latents of photographs, and of augmented views of them."""

import hashlib
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from undiffuse.files.disk.cache import cached
from undiffuse.files.disk.spool import spool
from undiffuse.kinds.latent.autoencoder import Autoencoder
from undiffuse.parts.batches.rows import spans
from undiffuse.runtime import processes
from undiffuse.runtime.progress import Track

CHUNK = 32  # The images in one entry of the cache, which is all that an interruption loses.


def latents_of(
    pixels_of: Callable[[range], Tensor],
    count: int,
    network: Autoencoder,
    device: torch.device,
    track: Track,
) -> np.ndarray:
    """Return the latents of `count` images of one size: cached, or else encoded by all processes.

    Args:
        pixels_of: Gives the images with these numbers, from -1 to 1: (B, 3, H, W).
    """

    def compute(pixels: Tensor) -> Iterator[np.ndarray]:
        return iter(network.encode(pixels.to(device)).cpu().numpy())

    def encode(numbers: range) -> np.ndarray:
        pixels = pixels_of(numbers).contiguous()
        content = hashlib.sha256(pixels.numpy().data).hexdigest()
        key = "latents", network.digest, pixels.shape, content
        return np.array(cached(key, lambda _: compute(pixels))[0])

    with processes.sharing(device):
        chunks = track(processes.shared(encode, spans(count, CHUNK)), count)
        return np.asarray(spool(latent for chunk in chunks for latent in chunk))
