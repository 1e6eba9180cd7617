"""A network for blocks of series: a few steps of several columns."""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from undiffuse.nets.layers import Embedding, Modulation, zeroed

# The widths of the time embedding, of a step's features, and of what passes between a step and its
# column.
EMBEDDING, STEP, PASSED = 32, 24, 4


class _Block(nn.Module):
    def __init__(self, width: int, columns: int) -> None:
        super().__init__()
        self.first = nn.Linear(width, width, bias=False)
        self.modulate = Modulation(EMBEDDING, width)
        self.second = zeroed(nn.Linear(width, width, bias=False))
        self.mixing = nn.Parameter(torch.zeros(columns, columns))

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        hidden = silu(self.modulate(self.first(x).mT, embedding).mT)
        return x + self.second(hidden + self.mixing @ hidden)


class Forecaster(nn.Module):
    """An MLP for each column, between two small ones for each step. All columns share them.

    The MLPs of steps follow TiDE's temporal decoder (Das et al. 2023, arXiv:2304.08424), and let a
    known input act on its own step. Columns meet in learned mixtures, which start at zero.

    Args:
        columns: The number of target columns: C.
        steps: The horizon: H.
        summary: How many numbers describe each column's window: P.
        each: How many numbers describe each step of each column: E.
        shared: How many numbers describe each step of all columns: F.
        width: The width of the columns' MLP.
        blocks: The number of residual blocks in that MLP.
    """

    def __init__(
        self,
        columns: int,
        steps: int,
        summary: int,
        each: int,
        shared: int,
        width: int,
        blocks: int,
    ) -> None:
        super().__init__()
        self.each = each
        self.embed = Embedding(EMBEDDING, 0, False)
        self.mixing = nn.Parameter(torch.zeros(columns, columns))
        self.step_in, self.shared_in = nn.Linear(2 + each, STEP), nn.Linear(shared + 1, STEP)
        self.column_step = nn.Parameter(torch.zeros(columns, 1, STEP))
        self.gather = nn.Linear(STEP, PASSED, bias=False)
        self.enter = nn.Linear(steps * (1 + PASSED) + summary, width)
        self.column = nn.Parameter(torch.zeros(columns, width))
        self.blocks = nn.ModuleList(_Block(width, columns) for _ in range(blocks))
        self.leave = zeroed(nn.Linear(width, steps))
        self.scatter = nn.Linear(width, steps * PASSED)
        self.step_out = nn.Linear(STEP + PASSED, STEP)
        self.modulate = Modulation(EMBEDDING, STEP)
        self.last = zeroed(nn.Linear(STEP, 2))

    def forward(self, x: Tensor, time: Tensor, *, vector: Tensor, grid: Tensor) -> Tensor:
        """Map x, (B, C, H), to the same shape.

        Args:
            x: The input.
            time: The time input: (B,).
            vector: Each column's summary, and a flag: (B, C P + 1).
            grid: Each column's numbers, the shared ones, and a flag: (B, C E + F + 1, H).
        """
        columns, embedding = x.shape[1], self.embed(time, None, None, None)
        own = grid[:, : columns * self.each].unflatten(1, (columns, -1)).mT
        shared = self.shared_in(grid[:, columns * self.each :].mT)[:, None]
        others = (self.mixing @ x).to(x.dtype)
        steps = self.step_in(torch.cat([x[..., None], others[..., None], own], 3))
        steps = silu(steps + shared + self.column_step.to(steps.dtype))
        summary = vector[:, :-1].unflatten(1, (columns, -1))
        hidden = self.enter(torch.cat([x, self.gather(steps).flatten(2), summary], 2)) + self.column
        for block in self.blocks:
            hidden = block(hidden, embedding)
        passed = self.scatter(hidden).unflatten(2, (-1, PASSED))
        steps = self.step_out(torch.cat([steps, passed], 3))
        shift, gain = self.last(
            silu(self.modulate(steps.movedim(3, 1), embedding)).movedim(1, 3)
        ).unbind(3)
        return self.leave(hidden) + shift + gain * x

    def hidden_matrices(self) -> list[nn.Parameter]:
        """Return the weights that `Muon` trains."""
        return [
            w for name, w in self.blocks.named_parameters() if "first" in name or "second" in name
        ]
