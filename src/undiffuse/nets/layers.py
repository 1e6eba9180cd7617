"""Layers that the networks share."""

from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention, silu

from undiffuse.errors import InputError

Layer = TypeVar("Layer", bound=nn.Module)
WHITENED = 128.0  # Hand-set: the total variance of a whitened text embedding.


def zeroed(layer: Layer) -> Layer:
    """Set a layer's parameters to zero, so that a residual block starts as the identity."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class Aim(nn.Module):
    """An embedding of the angle that a flow map is to cover.

        aim = W (sin(w gap), 1 - cos(w gap))

    It is zero for no gap, and W starts at zero, so a student starts as its teacher. The 8
    frequencies w, from 0.5 to 4, are hand-set: the highest makes one turn over the widest gap,
    pi / 2.

    Args:
        width: The size of the embedding.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = zeroed(nn.Linear(16, width, bias=False))

    def forward(self, gap: Tensor) -> Tensor:
        """Embed `gap`, (B,), as (B, width)."""
        angle = gap[:, None] * torch.linspace(0.5, 4, 8, device=gap.device)
        return self.project(
            torch.cat([angle.sin(), 1 - angle.cos()], 1).to(self.project.weight.dtype)
        )


def by_name(
    first: Tensor | None, vector: Tensor | None, grid: Tensor | None
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """Sort a network's conditions into the label, the vector and the grid.

    Args:
        first: The network's third argument, where a head passes a lone condition of any kind.
            Integers are a label; real numbers are a vector if they have two axes, or else a grid.
        vector: The vector that was passed by keyword: (B, C).
        grid: The grid that was passed by keyword: (B, C, ...).

    Returns:
        The label, the vector and the grid, each of which may be None.
    """
    if first is None or not first.is_floating_point():
        return first, vector, grid
    return (None, first, None) if first.ndim == 2 else (None, None, first)


def _refuse_unexpected(given: Tensor | None, what: str, argument: str) -> None:
    if given is not None:
        raise InputError(f"The network was given {what}, but was built without {argument}.")


def with_grid(x: Tensor, grid: Tensor | None, channels: int) -> Tensor:
    """Append a grid of `channels` to x, (B, C, ...), or zeros if `grid` is None."""
    if not channels:
        _refuse_unexpected(grid, "a grid", "extra channels")
        return x
    return torch.cat([x, x.new_zeros(len(x), channels, *x.shape[2:]) if grid is None else grid], 1)


class TextInput(nn.Module):
    """A linear layer for a text's embedding, which is first centred and half whitened.

        output = linear((mean over tokens of text - centre) axes),    or 0 for a text of zeros

    Captions that differ in one word have nearly the same embedding. Whitening lets that word count.

    Args:
        size: The size of a token's embedding, D.
        width: The size of the output.
    """

    centre: Tensor
    axes: Tensor

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("axes", torch.eye(size))
        self.linear = zeroed(nn.Linear(size, width))

    @torch.no_grad()
    def fit(self, embeddings: Tensor) -> None:
        """Whiten for these embeddings, (N, D), without changing the output for any of them.

        A component of variance v is scaled by v^(-1/4), or dropped if the texts do not vary in it.
        """
        texts = embeddings.double()
        centre = texts.mean(0)
        variances, axes = torch.linalg.eigh((texts - centre).T @ (texts - centre) / len(texts))
        gains = variances.clamp(min=1e-7) ** -0.25 * (variances > 1e-7)
        gains = gains * (WHITENED / (gains**2 * variances).sum().clamp(min=1e-7)).sqrt()
        earlier = self.linear.weight.double() @ self.axes.double().T
        self.linear.bias.add_(earlier @ (centre - self.centre))
        self.linear.weight.copy_(earlier @ axes * gains.reciprocal().where(gains > 0, 0))
        self.centre.copy_(centre)
        self.axes.copy_(axes * gains)

    def forward(self, text: Tensor) -> Tensor:
        """Map `text`, (B, L, D), to (B, width)."""
        pooled = text.mean(1).to(self.axes.dtype)
        return self.linear((pooled - self.centre) @ self.axes) * (pooled != 0).any(1, keepdim=True)


class Embedding(nn.Module):
    """An embedding of the time and the conditions in one vector, computed in full precision.

        hidden    = linear(sin(w time), cos(w time)) + class + 2 linear(vector) + aim(gap)
                    + 2 linear(transform) + text_input(text)
        embedding = silu(linear(silu(hidden)))

    The sinusoids follow Vaswani et al. 2017, arXiv:1706.03762, section 3.5. The 16 frequencies w,
    from 0.5 to 10, are hand-set. They are low so that the derivative in time stays small, as Lu and
    Song 2024, arXiv:2410.11081, advise for continuous-time consistency models. The 2 is hand-set
    too, and strengthens the vectors at the start of training.

    Args:
        width: The size of the embedding.
        classes: The number of classes, or 0 for no label.
        aimed: Whether it takes a flow map's `gap`.
        vector: The size of the condition's vector, or 0 for none.
        transform: The size of an augmentation's vector, or 0 for none.
        text: The size of a text's embedding, or 0 for none.
    """

    frequencies: Tensor

    def __init__(
        self,
        width: int,
        classes: int,
        aimed: bool,
        vector: int = 0,
        transform: int = 0,
        text: int = 0,
    ) -> None:
        super().__init__()
        self.register_buffer("frequencies", torch.logspace(-0.3, 1.0, 16))
        self.first, self.second = nn.Linear(32, width), nn.Linear(width, width)
        self.classes = nn.Embedding(classes + 1, width) if classes else None
        self.vector = nn.Linear(vector, width, bias=False) if vector else None
        self.aim = Aim(width) if aimed else None
        self.transform = nn.Linear(transform, width, bias=False) if transform else None
        self.text = TextInput(text, width) if text else None

    def forward(
        self,
        time: Tensor,
        label: Tensor | None,
        vector: Tensor | None,
        gap: Tensor | None,
        transform: Tensor | None = None,
        text: Tensor | None = None,
    ) -> Tensor:
        """Embed the time and whatever else is given.

        Args:
            time: The time input: (B,).
            label: Each item's class, or -1 for none: (B,).
            vector: The condition's vector: (B, vector).
            gap: The angle to a flow map's target: (B,).
            transform: How each item was augmented: (B, transform).
            text: A text's embeddings, or zeros for none: (B, L, text).

        Returns:
            The embedding: (B, width).
        """
        if self.classes is None:
            _refuse_unexpected(label, "a label", "classes")
        if self.vector is None:
            _refuse_unexpected(vector, "a vector", "a size for one")
        if self.text is None:
            _refuse_unexpected(text, "a text", "a size for one")
        if self.aim is None:
            _refuse_unexpected(gap, "a flow map's gap", "aimed=True")
        with torch.autocast(time.device.type, enabled=False):
            angle, dtype = time[:, None] * self.frequencies, self.first.weight.dtype
            hidden = self.first(torch.cat([angle.sin(), angle.cos()], 1).to(dtype))
            if self.classes is not None:
                hidden = hidden + (
                    self.classes.weight[0] if label is None else self.classes(label + 1)
                )
            if self.vector is not None and vector is not None:
                hidden = hidden + 2 * self.vector(vector.to(dtype))
            if self.text is not None and text is not None:
                hidden = hidden + self.text(text)
            if self.aim is not None and gap is not None:
                hidden = hidden + self.aim(gap)
            if self.transform is not None:  # Zeros keep it in the graph, as several processes need.
                none = hidden.new_zeros(self.transform.in_features)
                hidden = hidden + 2 * self.transform(none if transform is None else transform)
            return silu(self.second(silu(hidden)))


class Modulation(nn.Module):
    """A layer that scales and shifts each channel by the embedding. It starts as the identity.

        output = (1 + scale) x + shift,    (scale, shift) = linear(embedding)

    This is FiLM: Perez et al. 2017, arXiv:1709.07871.

    Args:
        embedding: The size of the embedding.
        channels: The channels of x, C.
    """

    def __init__(self, embedding: int, channels: int) -> None:
        super().__init__()
        self.affine = zeroed(nn.Linear(embedding, 2 * channels))

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        """Modulate x, (B, C, ...), by `embedding`, (B, E)."""
        scale, shift = self.affine(embedding)[(..., *[None] * (x.ndim - 2))].chunk(2, 1)
        return torch.addcmul(shift, x, 1 + scale)


def normalise(x: Tensor) -> Tensor:
    """Scale x to a root mean square of 1 over its last axis.

        output = x / sqrt(mean(x^2) + 0.0001)

    This is RMSNorm without a gain: Zhang and Sennrich 2019, arXiv:1910.07467. The 0.0001 is
    hand-set, and limits the factor to 100.
    """
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-4).to(x.dtype)


def attend(projected: Tensor, heads: int) -> Tensor:
    """Apply multi-head self-attention between T tokens.

        output = softmax(Q K^T / sqrt(d)) V,    d = C / heads

    Vaswani et al. 2017, arXiv:1706.03762, eq. 1.

    Args:
        projected: Queries, keys and values side by side: (B, T, 3 C).
        heads: The number of heads, which divides C.

    Returns:
        The heads' outputs side by side: (B, T, C).
    """
    query, key, value = projected.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    if projected.is_cuda:  # Callers that need higher derivatives select its math kernel.
        mixed = scaled_dot_product_attention(query, key, value)
    else:
        logits = query * query.shape[-1] ** -0.5 @ key.mT
        mixed = torch.softmax(logits, -1).to(value.dtype) @ value
    return mixed.transpose(1, 2).flatten(2)


class Attention(nn.Module):
    """Residual self-attention between all positions of a grid.

        output = x + linear(attend(linear(normalise(x))))

    Args:
        channels: The channels of x, C. A head has a hand-set 32 of them, or all if 32 does not
            divide C.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.heads = channels // 32 if channels % 32 == 0 else 1
        self.project = nn.Linear(channels, 3 * channels, bias=False)
        self.merge = zeroed(nn.Linear(channels, channels, bias=False))

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        """Map x, (B, C, ...), to the same shape. `embedding` is not used."""
        mixed = attend(self.project(normalise(x.flatten(2).mT)), self.heads)
        return x + self.merge(mixed).mT.reshape(x.shape)


def hidden_matrices(*parts: nn.Module) -> list[nn.Parameter]:
    """List the weights in `parts` that map features to features, which suit `Muon`."""
    named = (pair for part in parts for pair in part.named_parameters())
    return [weight for name, weight in named if weight.ndim > 1 and "affine" not in name]
