"""The linear Gaussian model of a series, whose errors the diffusion model learns.

Its forecast is that of the structural model, which needs little data. Where there is more, linear
maps from the context add what that leaves: on long series those are hard to beat (Zeng et al. 2023,
arXiv:2205.13504).

The head is `Wiener`, with this model as its Gaussian, so an untrained network leaves just this
model. Below about 200 horizons of data, a network that trains to its best validation loss forecasts
worse than that, so later weights must win by a margin (`OverfittingGuard`). Known values inside a
block are met by kriging after sampling, so the network only ever sees whole blocks.
"""

from typing import Any

import torch
from torch import Tensor

from undiffuse.core import Level, Spectrum
from undiffuse.kinds.series.codec import SeriesCodec
from undiffuse.kinds.series.structure import COMPONENTS, Structure

# The modes of a block: it has values before it, on both sides, or on neither.
FORWARD, BETWEEN, ALONE = range(3)
LEAST_SPREAD = 1e-3  # The spread of a column that was predicted exactly in training.
MOST_CROSSED, MOST_WEIGHTS = 384, 2**22  # Inputs and weights of the map between columns.


class LinearModel(Spectrum):
    """The linear forecaster, whose `Spectrum` is the Gaussian of its errors.

    Attributes:
        driving: The drivers' effects, in a window's units and in the user's: (2, C, F).
        components: The weights of each column's structural model: (C, K).
        onward: The map from a column's context and a 1 to the structural model's error. All columns
            share it.
        across: The map from all columns' last steps to each column's remaining error.
        inward: The map that replaces those two for a block with values on both sides. It reads a
            column's context, the steps after the block, and a 1.
        spread: The RMS error in each mode, at the usual volatility: (3, C, horizon).
        bridge: The Gaussian of the errors of blocks with values on both sides.
    """

    driving: Tensor
    components: Tensor
    onward: Tensor
    across: Tensor
    inward: Tensor
    spread: Tensor

    def __init__(self, codec: SeriesCodec) -> None:
        super().__init__(codec.layout.shape)
        columns, horizon = codec.layout.shape
        inputs = min(MOST_CROSSED, MOST_WEIGHTS // codec.layout.size)
        self.crossed = min(codec.context, 2 * max(horizon, codec.season), inputs // columns)
        self.register_buffer("driving", torch.zeros(2, columns, codec.drivers))
        self.register_buffer("onward", torch.zeros(codec.context + 1, horizon))
        self.register_buffer("across", torch.zeros(columns, columns * self.crossed, horizon))
        self.register_buffer("inward", torch.zeros(codec.context + codec.after + 1, horizon))
        self.register_buffer("spread", torch.ones(3, columns, horizon))
        self.register_buffer("components", torch.zeros(columns, COMPONENTS))
        self.bridge = Spectrum(codec.layout.shape)
        self._codec, self._structure = codec, Structure(codec, self.components)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        """Load weights, with zero `components` for release 0.2.0, whose maps do all the work."""
        if prefix + "onward" in state:
            state.setdefault(prefix + "components", torch.zeros_like(self.components))
        super()._load_from_state_dict(state, prefix, *rest)

    @property
    def structure(self) -> Structure:
        """The structural model, whose matrices are kept until its weights change."""
        if not self._structure.weights.equal(self.components):
            self._structure = Structure(self._codec, self.components)
        return self._structure

    def recoloured(self, x: Tensor, mode: Tensor, inverse: bool = False) -> Tensor:
        """Map the errors of two-sided blocks from `bridge` to the forecasts' Gaussian, or back.

        The network starts from the latter, so it draws sound fills before it has learned any.
        """
        source, target = (self, self.bridge) if inverse else (self.bridge, self)
        clean = Level(torch.ones(()), torch.zeros(()))
        between = (mode == BETWEEN).any(1)
        return x.index_put((between,), target.colour(source.whiten(x[between], clean), clean))

    def effects(self, drivers: Tensor, ratio: Tensor) -> Tensor:
        """Return the effects of drivers, (B, F, T), on each column: (B, C, T).

        `ratio` is `ScaledWindows.ratio`, which converts the effects that are in the user's units.
        """
        relative, absolute = (self.driving.flatten(0, 1) @ drivers).chunk(2, 1)
        return relative + ratio * absolute

    def recent(self, before: Tensor) -> Tensor:
        """Return the inputs of `across`, compressed so that one outlier cannot upset others."""
        return 10 * torch.asinh(before[..., before.shape[2] - self.crossed :].flatten(1) / 10)

    def guess(self, before: Tensor, after: Tensor, mode: Tensor, known: Tensor) -> Tensor:
        """Predict the block, (B, C, horizon), from its two sides, as in `Structure.guess`."""
        onward = before @ self.onward[:-1] + self.onward[-1]
        onward = onward + torch.einsum("bd,cdh->bch", self.recent(before), self.across)
        inward = torch.cat([before, after], 2) @ self.inward[:-1] + self.inward[-1]
        mode = mode[..., None]
        guess = self.structure.guess(before, after, known) + onward.where(mode == FORWARD, inward)
        return guess.where(mode != ALONE, 0)
