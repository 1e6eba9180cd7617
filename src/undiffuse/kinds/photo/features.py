"""What a ResNet-18 that was trained on ImageNet sees in pictures.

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
# Sides, which are hand-set. For the loss, deep features of a small picture taught more, and sooner,
# than shallow ones of a large picture.
DESCRIBED, COMPARED = 128, 64
COMPARED_STAGES = 3


@cache
def weights() -> dict[str, Tensor]:
    """From the Hugging Face Hub: 47 MB, which are downloaded once."""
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
    """Pictures, (B, C, H, W), with about `side` squared pixels."""
    scale = side / (x.shape[2] * x.shape[3]) ** 0.5
    size = [max(1, round(scale * length)) for length in x.shape[2:]]
    # An average of whole pixels has a gradient on every device.
    x = nn.functional.avg_pool2d(x, int(1 / scale), ceil_mode=True) if scale <= 0.5 else x
    return x if [*x.shape[2:]] == size else interpolate(x, size, mode="bilinear")


class Comparing(nn.Module):
    """From encoded pictures to the layers of features that `Perceptual` compares."""

    scale: Tensor
    offset: Tensor

    def __init__(self, codec: ChannelCodec, precision: torch.dtype) -> None:
        super().__init__()
        self.network = ResNet(weights(), COMPARED_STAGES).to(precision)
        scale, offset = (torch.tensor(v)[:, None, None] / 255 for v in (codec.scale, codec.offset))
        self.register_buffer("scale", scale / STD, persistent=False)
        self.register_buffer("offset", (offset - MEAN) / STD, persistent=False)

    def forward(self, x: Tensor) -> list[Tensor]:
        return self.network(self.offset + self.scale * _resized(x, COMPARED))


class Descriptions(NamedTuple):
    """Of N pictures.

    Attributes:
        vectors: The root of the last stage's mean activations, at unit length: (N, 512).
        maps: The third stage's activations: (N, 256, h, w).
    """

    vectors: np.ndarray
    maps: np.ndarray


class Describing:
    """From 8-bit pictures, (B, H, W) or (B, H, W, 3), to their `Descriptions`."""

    def __init__(self, device: torch.device) -> None:
        self._network = ResNet(weights(), 4).to(device, pick_precision("auto", device))
        self._device = device

    @torch.no_grad()
    def __call__(self, pictures: np.ndarray) -> Descriptions:
        x = torch.from_numpy(pictures.reshape(*pictures.shape[:3], -1) / np.float32(255))
        parts = ((_resized(part, DESCRIBED) - MEAN) / STD for part in x.movedim(-1, 1).split(16))
        stages = zip(*(self._network(part.to(self._device))[2:] for part in parts), strict=True)
        maps, last = (torch.cat(stage).float().cpu() for stage in stages)
        return Descriptions(normalize(last.mean((2, 3)).sqrt()).numpy(), maps.numpy())


def descriptions(items: Items, device: torch.device, track: Track) -> Descriptions:
    """Those of all pictures, from the cache if they are there."""
    total = hashlib.sha256(weights()["conv1.weight"].numpy().tobytes())
    for _, chunk in items.chunks():
        total.update(np.ascontiguousarray(chunk).data)

    def rows(notes: Notes) -> Iterator[np.ndarray]:
        """Each picture's map and vector, end to end."""
        describe = Describing(device)
        for batch in track(spans(len(items), 64), len(items)):
            vectors, maps = describe(items.take(batch))
            notes["map"] = maps.shape[1:]
            yield from np.hstack([maps.reshape(len(maps), -1), vectors]).astype(np.float16)

    table, notes = cached(("features", items.arrays[0].shape, total.hexdigest()), rows)
    maps, vectors = np.hsplit(np.asarray(table), [math.prod(notes["map"])])
    return Descriptions(vectors, maps.reshape(-1, *notes["map"]))
