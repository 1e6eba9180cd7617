"""Refusing work that memory cannot hold, before any is taken.

Linux grants more memory than it has, and then kills the process that uses it. So sizes that the
user chooses are checked first. They raise the `MemoryError` that an allocation would, and
`errors.naming_sizes` says which setting to lower.
"""

import math
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from undiffuse.core import Level
from undiffuse.core.heads import Head
from undiffuse.runtime.cards import card_memory

CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
HELD_AT_ONCE = 3  # Without gradients: a layer's input, its output and a skip connection.
WEIGHT_BYTES = 28  # A weight, its gradient, two moments, two EMAs and the best so far, in float32.
KEPT = 2  # The built-in networks keep 1.9 to 2.3 times their layers' outputs for a backward pass.
CARD_SHARE = 0.5  # Of the memory that the weights leave. The rest is for the data and the loss.
FEWEST = 4  # Items in one pass. Some losses compare the items of a batch.


def capacity() -> float:
    """Return the most bytes that this process can use: the machine's, or any lower limit."""
    if sys.platform == "win32":  # It grants no more than it has.
        return math.inf
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    for name in CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(name).read_text()))
    return min(limit for limit in limits if limit > 0)


def require(size: int) -> None:
    """Raise a MemoryError if `size` bytes are more than this process can have."""
    if size > capacity():
        raise MemoryError(f"About {size / 2**30:,.1f} GiB would be needed.")


def require_for_draws(draws: int | None, size: int) -> None:
    """Refuse too many `draws` that are made one after another, and kept at `size` bytes each."""
    require(2 * (draws or 0) * size)  # Joining them makes a copy.


def _measured(denoiser: Head, item: Tensor) -> list[int]:
    """Return the bytes of each layer's output for one item, without a condition."""
    sizes = [item.nbytes]

    def measure(layer: nn.Module, inputs: Any, output: Any) -> None:
        if torch.is_tensor(output) and output.shape[:1] == (1,):
            sizes.append(output.nbytes)

    layers = (layer for layer in denoiser.modules() if not list(layer.children()))
    hooks = [layer.register_forward_hook(measure) for layer in layers]
    with torch.no_grad(), suppress(Exception):  # Some networks cannot do without their condition.
        denoiser(item, Level.of(1.0, min(max(1.0, denoiser.span[0]), denoiser.span[1])))
    for hook in hooks:
        hook.remove()
    return sizes


def require_for_batch(denoiser: Head, item: Tensor, count: int, backward: bool) -> None:
    """Refuse a batch of `count` items whose activations cannot fit.

    The estimate is a low one. A matrix of weights gives at least one value for each of its rows,
    and what a convolution gives is measured.

    Args:
        item: An encoded item, (1, ...).
        backward: Whether every layer's output is kept for a backward pass.
    """
    tables = {layer.weight for layer in denoiser.modules() if isinstance(layer, nn.Embedding)}
    matrices = (w for w in denoiser.parameters() if w.ndim == 2 and w not in tables)
    dense = [len(matrix) * item.itemsize for matrix in matrices]
    for sizes in [item.nbytes, *dense], _measured(denoiser, item):
        require(count * (sum(sizes) if backward else HELD_AT_ONCE * max(sizes)))


def kept_for_backward(denoiser: Head, item: Tensor) -> int:
    """Estimate the bytes that a call on an encoded item, (1, ...), keeps for its backward pass."""
    return KEPT * sum(_measured(denoiser, item))


def batch_for_card(denoiser: Head, item: Tensor, size: int, passes: int) -> int:
    """Halve a training batch's `size` until a pass over its share is expected to fit on a card.

    Args:
        item: An encoded item on that card, (1, ...).
        passes: The number of passes that share a batch, on all cards together.
    """
    training = denoiser.training
    each = kept_for_backward(denoiser.eval(), item)
    denoiser.train(training)
    room = CARD_SHARE * (card_memory(item.device) - WEIGHT_BYTES * denoiser.count())
    while size / passes * each > room and size >= 2 * FEWEST * passes:
        size //= 2
    return size
