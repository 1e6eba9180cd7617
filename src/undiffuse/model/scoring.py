"""From likelihood settings to a score for each item, in the data's own units."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import Discrete, Draws
from undiffuse.core.divergence import FEW_DIMENSIONS, probes
from undiffuse.errors import InputError, choose
from undiffuse.likelihood import Bins, Continuum, Steps, elbo, log_density
from undiffuse.settings import Scoring

if TYPE_CHECKING:
    from undiffuse.model.model import Model


@dataclass(frozen=True)
class Scores:
    """An entry for each item. For integer data a density is a probability, as a bin has width 1.

    `log_density` and its `std_error` are in nats. `terms` holds the ELBO's three, in bits/dim.
    """

    method: str
    log_density: np.ndarray
    bits_per_dim: np.ndarray
    std_error: np.ndarray
    terms: dict[str, np.ndarray]

    @staticmethod
    def join(parts: Sequence[Scores]) -> Scores:
        columns = zip(*((p.log_density, p.bits_per_dim, p.std_error) for p in parts), strict=True)
        density, bits, error = map(np.concatenate, columns)
        terms = {name: np.concatenate([p.terms[name] for p in parts]) for name in parts[0].terms}
        return Scores(parts[0].method, density, bits, error, terms)


class Scorer:
    """One way of scoring items under a model."""

    def __init__(self, model: Model, asked: Scoring) -> None:
        self.model, self.asked, self.size = model, asked, model.codec.layout.size
        if model.codec.noise:
            raise InputError(
                "A model trained with --noise-std has no likelihood: noise hides the finest "
                "levels, which decide it."
            )
        if model.device.type == "mps":
            raise InputError("Likelihoods need float64, which mps lacks: use --device cpu.")
        self.denoiser = model.density("A likelihood")
        self._conditions = model.conditions(asked)
        self.bins = Bins(*bins) if (bins := model.codec.bins()) else None
        given = {name for name in vars(asked) if getattr(asked, name) is not None}
        own = {"ode": {"probes", "tolerance"}, "elbo": {"steps", "variance"}}
        usual = "elbo" if given & own["elbo"] or (self.bins and not given & own["ode"]) else "ode"
        self.method = asked.method or usual
        for name in given & (own["ode"] | own["elbo"]) - choose(own, self.method, "method"):
            raise InputError(f"--{name} does not apply to --method {self.method}.")
        if self.method == "elbo":
            self._choose_terms()
        self.batch_size = asked.batch_size or model.batch_size(backward=self.method == "ode")

    def _choose_terms(self) -> None:
        schedule, prior, variance = self.model.schedule, self.denoiser.prior, self.asked.variance
        self.strata = self.asked.steps or min(1024, max(32, 2**14 // self.size))
        self.terms: Steps | Continuum = Continuum(self.denoiser.span, prior)
        if isinstance(schedule, Discrete):
            every = self.strata >= schedule.steps - 1
            variance = variance or self.model.config.sampler.variance
            self.terms = Steps(schedule, variance, None if every else prior)
            self.strata = min(self.strata, self.terms.count)
        elif variance:
            raise InputError("--variance is for models with DDPM's betas, and this one has none.")

    def _elbo(self, x: Tensor, labels: Tensor | None, draws: Draws) -> dict[str, Tensor]:
        bound = elbo(self.denoiser, x, self.terms, self.strata, draws, labels, self.bins)
        jacobian = 0.0 if self.bins else self.model.codec.log_jacobian
        bound = bound._replace(reconstruction=bound.reconstruction - jacobian)
        return bound._asdict() | {"log_density": bound.log_density}

    def _ode(self, x: Tensor, labels: Tensor | None, draws: Draws) -> dict[str, Tensor]:
        """Integers are dequantised anew for each probe, so that the error covers that too."""
        exact = self.size <= FEW_DIMENSIONS and not self.asked.probes
        count = self.asked.probes or 2
        estimates: list[Tensor] = []
        tolerance = self.asked.tolerance or (1e-5 if self.size <= FEW_DIMENSIONS else 1e-3)
        for _ in range(count if self.bins else 1):
            spread = torch.special.ndtr(draws.normal(x)) - 0.5
            y = x + self.bins.width.to(x) * spread if self.bins else x
            signs = None if exact else probes(x, 1 if self.bins else count, draws)
            estimates += log_density(self.denoiser, y, None, labels, signs, tolerance).double()
        stack = torch.stack(estimates) + self.model.codec.log_jacobian
        unknown = torch.full_like(stack[0], 0.0 if exact else math.nan)
        error = stack.std(0) / len(stack) ** 0.5 if len(stack) > 1 else unknown
        return {"log_density": stack.mean(0), "std_error": error}

    @torch.no_grad()
    def __call__(self, items: np.ndarray, rows: range) -> Scores:
        """The scores of `items`, which are numbered `rows`."""
        if self.bins:
            limits = np.iinfo(self.model.codec.dtype.replace("bool", "uint8"))
            valid = (items == items.round()) & (limits.min <= items) & (items <= limits.max)
            if not valid.all():
                raise InputError(
                    f"Item {rows[np.argwhere(~valid)[0, 0]]} has the value {items[~valid][0]:g}, "
                    f"but the model is of whole numbers, of type {self.model.codec.dtype}."
                )
        x = self.model.codec.encode(items).to(self.model.device)
        draws = Draws([self.asked.seed, 3], rows, block=max(1, 1024 // self.size))
        method = self._elbo if self.method == "elbo" else self._ode
        own = (
            self._conditions(rows)
            if self._conditions
            else self.model.labels(self.asked.label, len(x))
        )
        parts = method(x, own, draws)
        columns = {name: part.cpu().numpy() for name, part in parts.items()}
        density, error = columns.pop("log_density"), columns.pop("std_error")
        bits = self.size * math.log(2)
        terms = {name: nats / bits for name, nats in columns.items()}
        return Scores(self.method, density, -density / bits, error, terms)
