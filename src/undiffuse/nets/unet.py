"""A U-Net for grids of one, two or three axes, of any size."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import conv3d, pad, silu

from undiffuse.nets.layers import (
    Attention,
    Embedding,
    Modulation,
    by_name,
    hidden_matrices,
    with_grid,
    zeroed,
)


class _Conv3d(nn.Conv3d):
    """A convolution that pads by hand: PyTorch 2.13's padding spoils a bfloat16 CPU gradient.

    The kernel's gradient is wrong where the input has depth 2.
    """

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2] != 2 or self.padding != (1, 1, 1) or self.padding_mode != "zeros":
            return super().forward(x)
        return conv3d(pad(x, [1] * 6), self.weight, self.bias)


CONVOLUTIONS = {1: nn.Conv1d, 2: nn.Conv2d, 3: _Conv3d}
EXPANSION = 2  # Of an inverted block. In equal time, 1 and 3 learned no more.
TEXT_EMBEDDING = 256  # Hand-set: the least size of an embedding that has a text to carry.


def fold(x: Tensor, factor: int) -> Tensor:
    """Move each patch of a grid into the channels, padding the far edges with zeros to fit.

    Args:
        x: A batch of grids of n axes: `(B, C, *spatial)`.
        factor: The side of a patch.

    Returns:
        The folded batch, `(B, C factor^n, *ceil(spatial / factor))`. It lies in memory with its
            channels last, where convolutions are fastest.
    """
    axes = x.ndim - 2
    if any(n % factor for n in x.shape[2:]):
        x = pad(x, [side for n in reversed(x.shape[2:]) for side in (0, -n % factor)])
    coarse = [n // factor for n in x.shape[2:]]
    x = x.reshape(*x.shape[:2], *(side for n in coarse for side in (n, factor)))
    x = x.permute(0, *range(2, x.ndim, 2), *range(3, x.ndim, 2), 1)
    return x.flatten(1 + axes).contiguous().movedim(-1, 1)


def unfold(x: Tensor, factor: int, spatial: Sequence[int]) -> Tensor:
    """Undo `fold` by `factor`, and crop the result to `(B, C, *spatial)`."""
    axes, coarse = x.ndim - 2, x.shape[2:]
    x = x.movedim(1, -1).unflatten(-1, (*[factor] * axes, -1))
    x = x.permute(0, *(i for axis in range(1, axes + 1) for i in (axis, axis + axes)), -1)
    x = x.reshape(-1, *(n * factor for n in coarse), x.shape[-1]).movedim(-1, 1)
    return x[:, :, *(slice(n) for n in spatial)] if x.shape[2:] != tuple(spatial) else x


class _Block(nn.Module):
    """A residual block of two convolutions of side 3."""

    def __init__(self, axes: int, width: int, embedding: int) -> None:
        super().__init__()
        self.first = CONVOLUTIONS[axes](width, width, 3, padding=1, bias=False)
        self.modulate = Modulation(embedding, width)
        self.second = zeroed(CONVOLUTIONS[axes](width, width, 3, padding=1, bias=False))

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        return x + self.second(silu(self.modulate(self.first(silu(x)), embedding)))


class _InvertedBlock(nn.Module):
    """A residual block that widens by a convolution of side 3, and narrows by one of side 1."""

    def __init__(self, axes: int, width: int, embedding: int) -> None:
        super().__init__()
        self.first = CONVOLUTIONS[axes](width, EXPANSION * width, 3, padding=1, bias=False)
        self.modulate = Modulation(embedding, EXPANSION * width)
        self.second = zeroed(CONVOLUTIONS[axes](EXPANSION * width, width, 1, bias=False))

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        return x + self.second(silu(self.modulate(self.first(x), embedding)))


MakeBlock = Callable[[int], nn.Module]  # From a width to a new block.


class _Stage(nn.Module):
    """A U-Net's stage: residual blocks on either side of the coarser stages, or of attention."""

    def __init__(
        self,
        axes: int,
        widths: Sequence[int],
        blocks: Sequence[int],
        make: MakeBlock,
        attends: bool,
    ) -> None:
        super().__init__()
        self.width, *coarser = widths
        self.blocks = nn.ModuleList(make(self.width) for _ in range(blocks[0]))
        self.middle: nn.Module | None = None
        if coarser:
            self.middle = _Detour(axes, widths, blocks, make, attends)
        elif attends:
            self.middle = Attention(self.width)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        blocks = list(self.blocks)
        half = len(blocks) // 2
        for layer in (*blocks[:half], self.middle, *blocks[half:]):
            x = x if layer is None else layer(x, embedding)
        return x


class _Detour(nn.Module):
    """A branch that adds what the next stage makes of x at half the resolution."""

    def __init__(
        self,
        axes: int,
        widths: Sequence[int],
        blocks: Sequence[int],
        make: MakeBlock,
        attends: bool,
    ) -> None:
        super().__init__()
        self.down = CONVOLUTIONS[axes](widths[0] * 2**axes, widths[1], 1, bias=False)
        self.stage = _Stage(axes, widths[1:], blocks[1:], make, attends)
        self.up = CONVOLUTIONS[axes](widths[1], widths[0] * 2**axes, 1, bias=False)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        coarse = self.stage(self.down(fold(x, 2)), embedding)
        return x + unfold(self.up(coarse), 2, x.shape[2:])


class UNet(nn.Module):
    """A U-Net for grids of one, two or three axes.

    It works on patches, and halves the resolution at each further stage. A stage is residual blocks
    on either side of a detour through the next stage, or in the last of attention:

        block:   h <- h + conv(silu(modulate(conv(silu(h)), embedding)))
        detour:  h <- h + unfold(linear(next stage(linear(fold(h)))))

    An inverted block, h <- h + linear(silu(modulate(conv(h), embedding))), is twice as wide inside,
    like the Fused-MBConv of Tan and Le 2021, arXiv:2104.00298. It learns images sooner.

    It builds on Ronneberger, Fischer and Brox 2015, arXiv:1505.04597, as adapted by Ho, Jain and
    Abbeel 2020, arXiv:2006.11239, appendix B. Unlike theirs it has no GroupNorm, and its skip
    connections add. The default sizes are hand-set.

    Args:
        channels: The channels of an item.
        spatial: The size of each of the grid's axes.
        widths: The channels at each stage, finest first.
        blocks: The number of residual blocks at each stage.
        patch: The side of a patch at the first stage.
        positions: Whether it learns a vector for each position. If not, it takes grids of any size.
        classes: The number of classes, or 0 for no label.
        aimed: Whether it takes a flow map's `gap`.
        vector: The size of the condition's vector, with its flag, or 0 for none.
        extra: The channels of the condition's grid, with its flag, or 0 for none.
        periodic: Whether its convolutions wrap around.
        transform: The size of an augmentation's vector, or 0 for none.
        attention: Whether the last stage has it. Without it, a value depends only on those nearby.
        inverted: Whether the blocks are inverted.
        text: The size of a text's embedding, or 0 for none.
    """

    def __init__(
        self,
        channels: int,
        spatial: Sequence[int],
        widths: Sequence[int] = (32, 64),
        blocks: Sequence[int] = (2, 2),
        patch: int = 2,
        positions: bool = True,
        classes: int = 0,
        aimed: bool = False,
        vector: int = 0,
        extra: int = 0,
        periodic: bool = False,
        transform: int = 0,
        attention: bool = True,
        inverted: bool = False,
        text: int = 0,
    ) -> None:
        super().__init__()
        axes = len(spatial)
        embedding = max(2 * widths[0], TEXT_EMBEDDING if text else 0)
        self.patch = patch
        self.embed = Embedding(embedding, classes, aimed, vector, transform, text)
        self.extra = extra
        self.enter = CONVOLUTIONS[axes]((channels + extra) * patch**axes, widths[0], 3, padding=1)
        coarse = (math.ceil(n / patch) for n in spatial)
        self.positions = nn.Parameter(torch.zeros(*coarse, widths[0])) if positions else None
        block = _InvertedBlock if inverted else _Block
        self.stage = _Stage(axes, widths, blocks, lambda n: block(axes, n, embedding), attention)
        self.is_local = not attention
        self.leave = zeroed(CONVOLUTIONS[axes](widths[0], channels * patch**axes, 3, padding=1))
        for layer in self.modules():
            if periodic and isinstance(layer, CONVOLUTIONS[axes]) and layer.kernel_size[0] > 1:
                layer.padding_mode = "circular"
        for kernel in self.hidden_matrices():  # Channels last, as the features are: saves copies.
            kernel.data = kernel.data.movedim(1, -1).contiguous().movedim(-1, 1)

    def forward(
        self,
        x: Tensor,
        time: Tensor,
        label: Tensor | None = None,
        gap: Tensor | None = None,
        *,
        vector: Tensor | None = None,
        grid: Tensor | None = None,
        transform: Tensor | None = None,
        text: Tensor | None = None,
    ) -> Tensor:
        """Run the network.

        Args:
            x: The input: `(B, channels, *spatial)`.
            time: The time input: (B,).
            label: Each item's class, or -1 for none: (B,). A lone vector or grid may stand here.
            gap: The angle to a flow map's target: (B,).
            vector: The condition's vector: (B, vector).
            grid: The condition's grid: `(B, extra, *spatial)`.
            transform: How each item was augmented: (B, transform).
            text: A text's embeddings, or zeros for none: (B, L, text).

        Returns:
            The output, in the shape of x.
        """
        label, vector, grid = by_name(label, vector, grid)
        x = with_grid(x, grid, self.extra)
        hidden = self.enter(fold(x, self.patch))
        if self.positions is not None:
            hidden = hidden + self.positions.movedim(-1, 0).to(hidden.dtype)
        hidden = self.stage(hidden, self.embed(time, label, vector, gap, transform, text))
        return unfold(self.leave(hidden), self.patch, x.shape[2:])

    def innermost(self) -> tuple[nn.Module, int]:
        """Return the first block of the coarsest stage, and its width."""
        last = [stage for stage in self.modules() if isinstance(stage, _Stage)][-1]
        return last.blocks[0], last.width

    def hidden_matrices(self) -> list[nn.Parameter]:
        """Return the weights that `Muon` trains."""
        return hidden_matrices(self.stage)
