"""A residual MLP for vectors."""

from torch import Tensor, nn
from torch.nn.functional import silu

from undiffuse.nets.layers import Embedding, Modulation, by_name, hidden_matrices, with_grid, zeroed

EMBEDDING = 64  # The size of the embedding of time and conditions. It is hand-set.


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Linear(width, width, bias=False)
        self.modulate = Modulation(EMBEDDING, width)
        self.second = zeroed(nn.Linear(width, width, bias=False))

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        return x + self.second(silu(self.modulate(self.first(x), embedding)))


class MLP(nn.Module):
    """A residual MLP, for vectors and small items of any shape.

    Each block starts as the identity, and the output starts at zero. A block is

        h <- h + linear(silu(modulate(linear(h), embedding))),

    with the modulation of Perez et al. 2017, arXiv:1709.07871. The default sizes are hand-set.

    Args:
        size: How many numbers an output item holds.
        width: The hidden width.
        blocks: The number of residual blocks.
        classes: The number of classes, or 0 for no label.
        aimed: Whether it takes a flow map's `gap`.
        vector: The size of the condition's vector, with its flag, or 0 for none.
        inputs: How many numbers an input item holds, or 0 for `size`.
    """

    def __init__(
        self,
        size: int,
        width: int = 128,
        blocks: int = 3,
        classes: int = 0,
        aimed: bool = False,
        vector: int = 0,
        inputs: int = 0,
    ) -> None:
        super().__init__()
        self.embed = Embedding(EMBEDDING, classes, aimed, vector)
        self.enter = nn.Linear(inputs or size, width)
        self.blocks = nn.ModuleList(_Block(width) for _ in range(blocks))
        self.leave = zeroed(nn.Linear(width, size))

    def forward(
        self,
        x: Tensor,
        time: Tensor,
        label: Tensor | None = None,
        gap: Tensor | None = None,
        *,
        vector: Tensor | None = None,
    ) -> Tensor:
        """Run the network.

        Args:
            x: The input: (B, ...).
            time: The time input: (B,).
            label: Each item's class, or -1 for none: (B,). A lone vector may stand here.
            gap: The angle to a flow map's target: (B,).
            vector: The condition's vector: (B, vector).

        Returns:
            The output, in the shape of x, or (B, size) if `inputs` is set.
        """
        label, vector, grid = by_name(label, vector, None)
        x = with_grid(x, grid, 0)
        if time.stride(0) == 0 and label is None and vector is None and gap is None:
            time = time[:1]  # One level for all, as in sampling.
        embedding = self.embed(time, label, vector, gap)
        hidden = self.enter(x.flatten(1))
        for block in self.blocks:
            hidden = block(hidden, embedding)
        return self.leave(hidden).reshape(x.shape[0], -1, *x.shape[2:])

    def hidden_matrices(self) -> list[nn.Parameter]:
        """Return the weights that `Muon` trains."""
        return hidden_matrices(self.blocks)
