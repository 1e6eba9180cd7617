"""The features in which a student's samples are compared with real items."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, silu

from undiffuse.core import Condition, Level
from undiffuse.core.heads import Head
from undiffuse.distillation.moments import Features, Moments
from undiffuse.nets import UNet
from undiffuse.nets.unet import fold
from undiffuse.recipes.teacher import Examples

# All are hand-set. A layer of so few places is one vector, which also says what lies where.
FEW_PLACES = 16
PATCH, THUMBNAIL = 4, 4  # Their sides.
FAINT = 0.05  # The sigma / alpha that a teacher is told of a clean item.
MOST_ITEMS, MOST_VALUES = 4000, 2**25  # Of real items, and of their features.


class _Reached(Exception):
    """Ends a network's pass once the wanted layer has run."""


def perceived(network: Callable[[Tensor], list[Tensor]]) -> Features:
    """Wrap a pretrained network as features: each place in each layer is one vector.

    The mean of the last layer is one more.

    A classifier is blind to much, and there a generator would drift. So the pictures, (B, C, H, W),
    count too: a thumbnail of the whole, each patch, and apart from that its finest detail. The
    network does not see that detail, or a lattice in step with its strides could pass for texture.
    """

    def features(x: Tensor, condition: Condition) -> list[Tensor]:
        smooth = avg_pool2d(avg_pool2d(x, 2, 1, 1, count_include_pad=False), 2, 1)
        layers = fold(x, PATCH), fold(x - smooth, PATCH), *network(smooth)
        places = [layer.flatten(2).mT for layer in layers]
        cell = [math.ceil(side / THUMBNAIL) for side in x.shape[2:]]
        thumbnail = avg_pool2d(x, cell, ceil_mode=True).flatten(1)
        return [*places, places[-1].mean(1, keepdim=True), thumbnail[:, None]]

    return features


def hidden(teacher: Head) -> Features | None:
    """Return the features of a teacher's innermost U-Net stage, or None if it is no U-Net."""
    if not isinstance(teacher.bare, UNet):
        return None
    block, _ = teacher.bare.innermost()

    def features(x: Tensor, condition: Condition) -> list[Tensor]:
        found: list[Tensor] = []

        def keep(block: nn.Module, inputs: Any, output: Tensor) -> None:
            found.append(silu(output.float()).flatten(2).mT)
            raise _Reached

        with block.register_forward_hook(keep), suppress(_Reached):
            teacher(x, Level.unit(max(FAINT, teacher.span[0])), condition.absent())
        return [f.flatten(1)[:, None] if f.shape[1] <= FEW_PLACES else f for f in found]

    return features


@torch.no_grad()
def moments(features: Features, real: Examples, classes: int, batch_size: int) -> list[Moments]:
    """Compute each layer's moments, from as many real items as fit in memory."""
    parts: list[list[Tensor]] = []
    held = 0
    for start in range(0, min(len(real.items), MOST_ITEMS), batch_size):
        rows = slice(start, start + batch_size)
        found = features(real.items[rows], real.condition[rows])
        parts.append([layer.float().cpu() for layer in found])
        if (held := held + sum(layer.numel() for layer in parts[-1])) > MOST_VALUES:
            break
    layers = [torch.cat(layer) for layer in zip(*parts, strict=True)]
    labels = real.condition.labels(real.items)[: len(layers[0])].cpu()
    return [Moments(layer, labels, classes).to(real.items.device) for layer in layers]
