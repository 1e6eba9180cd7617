"""The one interface that networks, oracles, checkpoints and guidance all share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from undiffuse.core.condition import Conditioning
from undiffuse.core.conditioning import select
from undiffuse.core.level import Level, Prediction
from undiffuse.core.prior import Prior
from undiffuse.core.spectrum import Spectrum
from undiffuse.errors import InputError

Span = tuple[float, float]
EVERYWHERE: Span = (0.0, math.inf)
USUAL_SPAN: Span = (0.002, 80.0)  # That of Karras et al. 2022, arXiv:2206.00364, table 1.


class Denoiser(nn.Module, ABC):
    """A module that maps a noisy batch and its level to a `Prediction`.

        denoiser(x, level, c) = (E[clean | x, c], E[noise | x, c])

    At alpha = 1 the first is the D(x; sigma) of Karras, Aittala, Aila and Laine 2022,
    arXiv:2206.00364, section 2. A subclass implements `forward`.

    Args:
        span: The lowest and the highest sigma / alpha that it knows.
        prior: The stand-in for the data at the top of `span`. By default, N(0, I).

    Attributes:
        tied_to_batch: Whether it holds something for each item of one batch, such as a measurement,
            and so can only be called on that whole batch.
    """

    tied_to_batch = False

    def __init__(self, span: Span = EVERYWHERE, prior: Prior | None = None) -> None:
        super().__init__()
        self.span = span
        self.prior: Prior = Spectrum() if prior is None else prior

    @property
    def finite_span(self) -> Span:
        """The span with the usual ends in place of 0 and infinity, which defaults are made from."""
        low, high = self.span
        return low or USUAL_SPAN[0], high if high < math.inf else USUAL_SPAN[1]

    @property
    def gaussian_prior(self) -> Spectrum:
        """The prior, for code that needs its density or its variances. Any other is refused."""
        if not isinstance(self.prior, Spectrum):
            raise InputError(
                "This needs a denoiser whose prior is a Gaussian, a Spectrum, and its prior is a "
                f"{type(self.prior).__name__}."
            )
        return self.prior

    @abstractmethod
    def forward(self, x: Tensor, level: Level, condition: Conditioning = None) -> Prediction:
        """Estimate the clean items and the noise in x.

        Args:
            x: The noisy batch: (B, ...).
            level: Its level: one for all items, or one for each.
            condition: What the network is given besides: a dict of keywords, or its third argument.

        Returns:
            The pair of estimates, each (B, ...).
        """

    if TYPE_CHECKING:
        __call__ = forward

    def start(self, noise: Tensor, level: Level, condition: Conditioning = None) -> Tensor:
        """Turn standard normal `noise`, (B, ...), into the first state of sampling, at `level`."""
        return self.prior.start(noise, level, condition)


def uncompiled(denoiser: Denoiser) -> Denoiser:
    """Return the denoiser inside a result of `torch.compile`, or any other as it is."""
    return getattr(denoiser, "_orig_mod", denoiser)


def require_denoiser(denoiser: Denoiser) -> Denoiser:
    """Return the argument, or raise an InputError if it is something else, such as a network."""
    if isinstance(uncompiled(denoiser), nn.DataParallel | nn.parallel.DistributedDataParallel):
        raise InputError(
            f"A denoiser is needed, not a {type(denoiser).__name__}. To train on several devices, "
            "wrap or prepare the objective, which is what the loop calls. Otherwise take `.module`."
        )
    if not isinstance(uncompiled(denoiser), Denoiser):
        raise InputError(
            f"A denoiser is needed, and {type(denoiser).__name__} is none. Wrap a network in a "
            "head, as in Preconditioned(network). Of an EMA, take its module."
        )
    return denoiser


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Put `module` in evaluation mode within a context, and then each of its parts back."""
    training = [part for part in module.modules() if part.training]
    module.eval()
    try:
        yield
    finally:
        for part in training:
            part.training = True


def on_rows(
    denoiser: Denoiser, condition: Conditioning, count: int
) -> Callable[[Tensor, Level, Tensor], Prediction]:
    """Return a function that denoises some of a batch's items, for solvers that adapt to each.

    Args:
        denoiser: The model.
        condition: The condition of the whole batch.
        count: The number of items in the whole batch.

    Returns:
        A function of N items, (N, ...), their levels, (N,), and their rows in the batch, (N,).
    """

    def on_those(x: Tensor, level: Level, rows: Tensor) -> Prediction:
        return denoiser(x, level, select(condition, rows, count))

    def on_all(x: Tensor, level: Level, rows: Tensor) -> Prediction:
        """Fill the other rows with copies of the first item, and drop their estimates."""
        index = rows.new_zeros(count).index_put((rows,), torch.arange(len(x), device=rows.device))
        pair = denoiser(x[index], Level(level.alpha[index], level.sigma[index]), condition)
        return Prediction(pair.clean[rows], pair.noise[rows])

    tied = any(getattr(part, "tied_to_batch", False) for part in denoiser.modules())
    return on_all if tied else on_those


class Clipped(Denoiser):
    """A denoiser whose clean estimate is kept within the data's range.

        clean = clamp(inner's clean, low, high),    noise = (x - alpha clean) / sigma

    Saharia et al. 2022, arXiv:2205.11487, call this static thresholding.

    Args:
        inner: The denoiser to wrap.
        low: The lowest value. It broadcasts against an item.
        high: The highest value, likewise.
    """

    def __init__(self, inner: Denoiser, low: Tensor, high: Tensor) -> None:
        super().__init__(inner.span, inner.prior)
        self.inner, self.low, self.high = inner, low, high

    def forward(self, x: Tensor, level: Level, condition: Conditioning = None) -> Prediction:
        """Predict the clipped pair for x: (B, ...). It needs sigma > 0."""
        clean = self.inner(x, level, condition).clean
        return Prediction.from_clean(clean.clamp(self.low.to(x), self.high.to(x)), x, level)
