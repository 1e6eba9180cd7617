"""Image features from a ResNet-18 that was trained on ImageNet.

The weights are those of Wightman, Touvron and Jégou 2021, arXiv:2110.00476, under Apache 2.0.
"""

import hashlib
import math
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, normalize

from undiffuse.errors import InputError
from undiffuse.files.disk.cache import Notes, cached
from undiffuse.files.items import Items
from undiffuse.kinds.photo.resnet import ResNet
from undiffuse.parts import ChannelCodec
from undiffuse.parts.batches.rows import spans
from undiffuse.runtime.devices import pick_precision
from undiffuse.runtime.progress import Track

NAME = "timm/resnet18.a1_in1k"
MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
# Hand-set: the sides that images are resized to, for embeddings and for the perceptual loss.
# For the loss, deep features of a small image taught more, and sooner, than shallow ones of a
# large image.
EMBEDDING_SIDE, LOSS_SIDE = 128, 64
LOSS_STAGES = 3
OPERATIONS = 7.4e4  # Of an embedding, for each pixel that the network is given.


@cache
def weights() -> dict[str, Tensor]:
    """Return ResNet-18's weights. The first call downloads 47 MB from the Hugging Face Hub."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    try:
        return load_file(hf_hub_download(NAME, "model.safetensors"))
    except Exception as error:  # Missing files and network faults share no base.
        raise InputError(
            f"The Hugging Face Hub did not give {NAME} ({type(error).__name__}), which `perceptual`"
            " needs."
        ) from error


def _resized(x: Tensor, side: int) -> Tensor:
    """Resize images, (B, C, H, W), to about `side` squared pixels, keeping their aspect ratio."""
    scale = side / (x.shape[2] * x.shape[3]) ** 0.5
    size = [max(1, round(scale * length)) for length in x.shape[2:]]
    # An average of whole pixels has a gradient on every device.
    x = nn.functional.avg_pool2d(x, int(1 / scale), ceil_mode=True) if scale <= 0.5 else x
    return x if [*x.shape[2:]] == size else interpolate(x, size, mode="bilinear")


def embedding_side(height: int, width: int) -> int:
    """Return the side at which an image is embedded. More than twice its own gained nothing."""
    return min(EMBEDDING_SIDE, max(LOSS_SIDE, 2 * round(math.sqrt(height * width))))


class PerceptualFeatures(nn.Module):
    """A map from standardised images to the ResNet-18 features that `Perceptual` compares."""

    scale: Tensor
    offset: Tensor

    def __init__(self, codec: ChannelCodec, precision: torch.dtype) -> None:
        super().__init__()
        self.network = ResNet(weights(), LOSS_STAGES).to(precision)
        scale, offset = (torch.tensor(v)[:, None, None] / 255 for v in (codec.scale, codec.offset))
        self.register_buffer("scale", scale / STD, persistent=False)
        self.register_buffer("offset", (offset - MEAN) / STD, persistent=False)

    def forward(self, x: Tensor) -> list[Tensor]:
        return self.network(self.offset + self.scale * _resized(x, LOSS_SIDE))


class Embeddings(NamedTuple):
    """The ResNet-18 features of N images.

    Attributes:
        vectors: The square root of the last stage's mean activations, at unit length: (N, 512).
        maps: The third stage's activations: (N, 256, h, w).
    """

    vectors: np.ndarray
    maps: np.ndarray


class Embedder:
    """A map from 8-bit images, (B, H, W) or (B, H, W, 3), to their `Embeddings` at a `side`."""

    def __init__(self, side: int, device: torch.device) -> None:
        self._network = ResNet(weights(), 4).to(device, pick_precision("auto", device))
        self._side, self._device = side, device

    @torch.no_grad()
    def __call__(self, pictures: np.ndarray) -> Embeddings:
        x = torch.from_numpy(pictures.reshape(*pictures.shape[:3], -1) / np.float32(255))
        parts = ((_resized(part, self._side) - MEAN) / STD for part in x.movedim(-1, 1).split(16))
        stages = zip(*(self._network(part.to(self._device))[2:] for part in parts), strict=True)
        maps, last = (torch.cat(stage).float().cpu() for stage in stages)
        return Embeddings(normalize(last.mean((2, 3)).sqrt()).numpy(), maps.numpy())


def embeddings(
    items: Items, chosen: np.ndarray, side: int, device: torch.device, track: Track
) -> Embeddings:
    """Return the embeddings of the `chosen` images, from the cache if an earlier run left them."""
    total = hashlib.sha256(weights()["conv1.weight"].numpy().tobytes())
    batches = [chosen[span] for span in spans(len(chosen), 64)]
    for batch in batches:
        total.update(np.ascontiguousarray(items.gather(batch)).data)

    def rows(notes: Notes) -> Iterator[np.ndarray]:
        """Yield each image's flattened feature map, followed by its vector."""
        embed = Embedder(side, device)
        for batch in track(batches, len(chosen)):
            vectors, maps = embed(items.gather(batch))
            notes["map"] = maps.shape[1:]
            yield from np.hstack([maps.reshape(len(maps), -1), vectors]).astype(np.float16)

    table, notes = cached(("features", items.shape_of(0), side, total.hexdigest()), rows)
    maps, vectors = np.hsplit(np.asarray(table), [math.prod(notes["map"])])
    return Embeddings(vectors, maps.reshape(-1, *notes["map"]))
