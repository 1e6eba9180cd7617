"""Computing and caching the latents of a whole data set."""

import hashlib
from collections.abc import Iterator

import numpy as np
import torch

from undiffuse.files.disk.cache import cached
from undiffuse.files.disk.spool import spool
from undiffuse.files.items import Items
from undiffuse.kinds.latent.autoencoder import Autoencoder, to_pixels
from undiffuse.parts.batches.rows import spans
from undiffuse.runtime import processes
from undiffuse.runtime.progress import Track

CHUNK = 32  # The images in one entry of the cache, which is all that an interruption loses.


def latents_of(
    items: Items, network: Autoencoder, device: torch.device, track: Track
) -> np.ndarray:
    """Return the latents of images of one size: cached, or else encoded by all processes."""

    def compute(images: np.ndarray) -> Iterator[np.ndarray]:
        return iter(network.encode(to_pixels(images).to(device)).cpu().numpy())

    def encode(rows: range) -> np.ndarray:
        pictures = np.ascontiguousarray(items.take(rows))
        key = "latents", network.digest, pictures.shape, hashlib.sha256(pictures.data).hexdigest()
        return np.array(cached(key, lambda _: compute(pictures))[0])

    with processes.sharing(device):
        chunks = track(processes.shared(encode, spans(len(items), CHUNK)), len(items))
        return np.asarray(spool(latent for chunk in chunks for latent in chunk))
