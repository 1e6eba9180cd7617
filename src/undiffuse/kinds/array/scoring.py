"""Computing each array's log-likelihood in the data's own units, by the ODE or the ELBO."""

import math
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import Condition, Denoiser, Discrete, Draws
from undiffuse.core.divergence import FEW_DIMENSIONS, probes
from undiffuse.errors import InputError, choose
from undiffuse.files.geometry import channels_first
from undiffuse.kinds.array.codec import ArrayCodec
from undiffuse.kinds.array.gaps.head import IncompleteHead, Marginal
from undiffuse.kinds.array.gaps.land import require_own_grid
from undiffuse.kinds.array.transform import Transform
from undiffuse.kinds.grids.reading import read_exactly
from undiffuse.kinds.results import ScoreBatches, Scores
from undiffuse.likelihood import Continuum, Steps, elbo, log_density_by_probe
from undiffuse.parts import ModelParts
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.parts.batches.rows import spans
from undiffuse.parts.generation import Conditions
from undiffuse.parts.generation.matching import matched_condition
from undiffuse.runtime import processes
from undiffuse.runtime.devices import widened
from undiffuse.settings import Scoring

OPTIONS = {"ode": ("probes", "tolerance"), "elbo": ("steps", "variance")}  # By method.


def _choose_method(settings: Scoring, integers: bool) -> str:
    """Return the method that is named, or else implied by its options, or else suits the data."""
    implied = [name for name, options in OPTIONS.items() if settings.stated(*options)]
    method = settings.method or (implied[-1] if implied else "elbo" if integers else "ode")
    choose(OPTIONS, method, "method")
    others = (option for name in OPTIONS if name != method for option in OPTIONS[name])
    settings.refuse(others, f"does not apply to the method {method}")
    return method


class _EncodedBatch:
    """A batch of encoded items with the same gaps, and what the codec adds to their density.

        log p(y) >= E[log p(x + width z) - sum log N(width z; 0, width^2)] + sum log (dx / dy)

    The first sum is over the values at a point mass, which get a probability, and the second over
    the rest. Without point masses it is an equality. Ho et al. 2019, arXiv:1902.00275, section 3.1.
    """

    def __init__(self, model: ModelParts[ArrayCodec], items: np.ndarray) -> None:
        codec = model.codec
        self.denoiser: Denoiser = model.denoiser
        self.bins, self.has_point_masses = codec.bins, any(codec.point_masses())
        y = torch.from_numpy(channels_first(items, codec.channel_axis).astype(np.float64, "C"))
        y = codec.map_channels(Transform.snap_to_limits, y)
        x = codec.encode_tensor(y).float()
        impossible = (
            codec.map_channels(Transform.excludes, y) if codec.transforms else torch.tensor(False)
        )
        slopes, widths = (
            codec.slope(y).log().masked_fill(impossible, -math.inf),
            codec.point_mass_widths(x),
        )
        if isinstance(model.denoiser, IncompleteHead):
            present = ~x[0].isnan() & ~model.denoiser.void.cpu()
            self.denoiser = Marginal(model.denoiser, present.to(model.device))
            x, slopes, widths = (each[:, present] for each in (x, slopes, widths))
        entropies = (math.sqrt(2 * math.pi) * widths).log().double()
        self._constant = slopes.where(widths == 0, entropies).flatten(1).sum(1)
        self.x, self.widths = x.to(model.device), widths.to(model.device)

    def jitter(self, draws: Draws) -> Tensor:
        """Draw the standard normal z that spreads the point masses, or zeros if there are none."""
        return draws.normal(self.x) if self.has_point_masses else torch.zeros_like(self.x)

    def correction(self, jitter: Tensor) -> Tensor:
        """Return what the point masses and the codec's Jacobian add to log p(x): (B,)."""
        squares = widened((jitter.square() * (self.widths > 0)).flatten(1).sum(1))
        return self._constant.to(squares.device) + squares / 2


class Scorer:
    """A function from batches of items to their `Scores`, by the method that `settings` choose."""

    def __init__(self, model: ModelParts[ArrayCodec], settings: Scoring) -> None:
        self.model, self.settings, self.size = model, settings, model.codec.layout.size
        self.denoiser, self.bins = model.require_score("A likelihood"), model.codec.bins
        self.conditions = Conditions(model, settings.label, settings.condition)
        self.method = _choose_method(settings, integers=self.bins is not None)
        if self.method == "elbo":
            self._choose_terms()
        self.batch_size = settings.batch_size or model.batch_size(backward=self.method == "ode")

    def _choose_terms(self) -> None:
        """Choose the discrete or the continuous ELBO, and how many noise levels estimate it."""
        schedule, prior = self.model.schedule, self.denoiser.gaussian_prior
        self.strata = self.settings.steps or min(1024, max(32, 2**14 // self.size))
        self.terms: Steps | Continuum = Continuum(self.denoiser.span, prior)
        if isinstance(schedule, Discrete):
            every_step = self.strata >= schedule.steps - 1
            variance = self.settings.variance or self.model.config.sampler.variance
            self.terms = Steps(schedule, variance, None if every_step else prior)
            self.strata = min(self.strata, self.terms.count)
        else:
            self.settings.refuse(["variance"], "is for models with DDPM's betas, and this has none")

    def _elbo(self, batch: _EncodedBatch, condition: Condition, draws: Draws) -> dict[str, Tensor]:
        """Return the ELBO's terms, its standard error and the log density, each (B,)."""
        x = batch.x + batch.widths * (jitter := batch.jitter(draws))
        bound = elbo(
            batch.denoiser,
            x,
            condition,
            terms=self.terms,
            strata=self.strata,
            generator=draws,
            bins=batch.bins,
        )
        correction = 0.0 if batch.bins else batch.correction(jitter)
        bound = bound._replace(reconstruction=bound.reconstruction - correction)
        return bound._asdict() | {"log_density": bound.log_density}

    def _ode(self, batch: _EncodedBatch, condition: Condition, draws: Draws) -> dict[str, Tensor]:
        """Return the log density by the probability flow ODE, and its standard error.

        Integers and point masses are dequantised anew for each probe, so the error covers that too.
        """
        x, few = batch.x, self.size <= FEW_DIMENSIONS
        exact, count = few and not self.settings.probes, self.settings.probes or 2
        tolerance = self.settings.tolerance or (1e-5 if few else 1e-3)
        dequantised = bool(batch.bins or batch.has_point_masses)
        estimates: list[Tensor] = []
        for _ in range(count if dequantised else 1):
            jitter = draws.normal(x)
            uniform = torch.special.ndtr(jitter) - 0.5
            y = x + (batch.bins.width.to(x) * uniform if batch.bins else batch.widths * jitter)
            signs = None if exact else probes(x, 1 if dequantised else count, draws)
            found = log_density_by_probe(batch.denoiser, y, None, condition, signs, tolerance)
            estimates += widened(found) + batch.correction(jitter)
        stack = torch.stack(estimates)
        unknown = torch.full_like(stack[0], 0.0 if exact else math.nan)
        error = stack.std(0) / len(stack) ** 0.5 if len(stack) > 1 else unknown
        return {"log_density": stack.mean(0), "std_error": error}

    def _require_integers(self, items: np.ndarray, rows: range) -> None:
        """Raise an InputError unless all values are whole numbers in the range of the data type."""
        least, most = self.model.codec.integer_range
        valid = (items == items.round()) & (least <= items) & (items <= most)
        if not valid.all():
            raise InputError(
                f"Item {rows[np.argwhere(~valid)[0, 0]]} has the value {items[~valid][0]:g}, "
                f"but the model is of whole numbers, of type {self.model.codec.dtype}."
            )

    def __call__(self, items: np.ndarray, rows: range) -> Scores:
        """Score `items`, which are numbered `rows`. Neighbours with equal gaps share a batch."""
        if self.bins:
            self._require_integers(items, rows)
        gaps = np.isnan(items).reshape(len(items), -1)
        if gaps.all(1).any():
            raise InputError(f"Item {rows[int(gaps.all(1).argmax())]} has no value to score.")
        edges = [0, *np.flatnonzero((gaps[1:] != gaps[:-1]).any(1)) + 1, len(items)]
        runs = pairwise(edges)
        return Scores.join([self._score_same_gaps(items[a:b], rows[a:b]) for a, b in runs])

    @torch.no_grad()
    def _score_same_gaps(self, items: np.ndarray, rows: range) -> Scores:
        """Score items that all have the same gaps."""
        batch = _EncodedBatch(self.model, items)
        draws = Draws([self.settings.seed, 3], rows, block=max(1, 1024 // self.size))
        estimate = self._elbo if self.method == "elbo" else self._ode
        parts = estimate(batch, self.conditions(rows), draws)
        columns = {name: column.cpu().numpy() for name, column in parts.items()}
        density, error = columns.pop("log_density"), columns.pop("std_error")
        nats_per_bit = batch.x[0].numel() * math.log(2)
        terms = {name: nats / nats_per_bit for name, nats in columns.items()}
        return Scores(self.method, density, -density / nats_per_bit, error, terms)


def score(model: ModelParts[ArrayCodec], data: Any, settings: Scoring) -> ScoreBatches:
    """Read and check `data`, and return its scores as batches that are computed on demand."""
    items = read_exactly(model, data, settings)
    scorer = Scorer(
        model, replace(settings, condition=matched_condition(model, settings.condition, items))
    )
    require_own_grid(model, items)
    scorer.conditions.match(Cropper(items, model.codec.channel_axis))
    model.require_memory(min(len(items), scorer.batch_size), backward=scorer.method == "ode")
    batches = spans(len(items), scorer.batch_size)
    scores = processes.shared(lambda rows: scorer(items.take(rows), rows), batches)
    return ScoreBatches(scores, len(items))
