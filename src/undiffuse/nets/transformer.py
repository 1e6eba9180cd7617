"""A diffusion transformer, for grids of one, two or three axes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from undiffuse.nets.layers import (
    Embedding,
    attend,
    by_name,
    hidden_matrices,
    normalise,
    with_grid,
    zeroed,
)
from undiffuse.nets.unet import fold, unfold

EMBEDDING = 256  # The size of the embedding of time and conditions. It is hand-set.
POSITION_STD = 0.3  # Hand-set: positions differ from the start, and do not drown the patches.


class _Block(nn.Module):
    """A block of attention and an MLP, each on tokens that the embedding scales and shifts."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = width // 64 if width % 64 == 0 else 1
        self.affine = zeroed(nn.Linear(EMBEDDING, 4 * width))
        self.project = nn.Linear(width, 3 * width, bias=False)
        self.merge = zeroed(nn.Linear(width, width, bias=False))
        self.widen = nn.Linear(width, 4 * width, bias=False)
        self.narrow = zeroed(nn.Linear(4 * width, width, bias=False))

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        scale, shift, next_scale, next_shift = self.affine(embedding)[:, None].chunk(4, -1)
        x = x + self.merge(attend(self.project(normalise(x) * (1 + scale) + shift), self.heads))
        return x + self.narrow(gelu(self.widen(normalise(x) * (1 + next_scale) + next_shift)))


class Transformer(nn.Module):
    """A diffusion transformer, with a token for each patch of a grid.

    Each block, with scales and shifts that are linear in the embedding, is

        h <- h + attention((1 + scale_1) normalise(h) + shift_1)
        h <- h + mlp((1 + scale_2) normalise(h) + shift_2).

    Peebles and Xie 2023, arXiv:2212.09748, section 3.2. Heads of 64 channels and an MLP of 4 times
    the width are as in their DiT-B. Unlike there, positions are learned, the norm is an RMS norm,
    and a branch starts at zero by its last layer and not by a gate. The default sizes are hand-set.

    Args:
        channels: The channels of an item.
        spatial: The size of each of the grid's one, two or three axes.
        width: The size of a token. If 64 does not divide it, attention has one head.
        blocks: The number of blocks.
        patch: The side of a patch.
        classes: The number of classes, or 0 for no label.
        aimed: Whether it takes a flow map's `gap`.
        vector: The size of the condition's vector, with its flag, or 0 for none.
        extra: The channels of the condition's grid, with its flag, or 0 for none.
        transform: The size of an augmentation's vector, or 0 for none.
        text: The size of a text's embedding, or 0 for none.
    """

    def __init__(
        self,
        channels: int,
        spatial: Sequence[int],
        width: int = 128,
        blocks: int = 4,
        patch: int = 2,
        classes: int = 0,
        aimed: bool = False,
        vector: int = 0,
        extra: int = 0,
        transform: int = 0,
        text: int = 0,
    ) -> None:
        super().__init__()
        self.patch, self.extra = patch, extra
        area = patch ** len(spatial)
        self.embed = Embedding(EMBEDDING, classes, aimed, vector, transform, text)
        self.enter = nn.Linear((channels + extra) * area, width)
        tokens = math.prod(math.ceil(n / patch) for n in spatial)
        self.positions = nn.Parameter(torch.empty(tokens, width))
        nn.init.normal_(self.positions, std=POSITION_STD)
        self.blocks = nn.ModuleList(_Block(width) for _ in range(blocks))
        self.leave = zeroed(nn.Linear(width, channels * area))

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
        patches = fold(x, self.patch)
        embedding = self.embed(time, label, vector, gap, transform, text)
        tokens = self.enter(patches.flatten(2).mT) + self.positions
        for block in self.blocks:
            tokens = block(tokens, embedding)
        output = self.leave(tokens).mT.unflatten(2, patches.shape[2:])
        return unfold(output, self.patch, x.shape[2:])

    def hidden_matrices(self) -> list[nn.Parameter]:
        """Return the weights that `Muon` trains."""
        return hidden_matrices(self.blocks)
