"""Sampling p(x) exp(r(x)) by sequential Monte Carlo."""

import warnings
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from undiffuse.core import VE, Denoiser, Draws, FlowMap, Level, Prediction
from undiffuse.core.condition import Conditioning
from undiffuse.core.conditioning import outside_inference, select
from undiffuse.core.denoiser import evaluating, require_denoiser
from undiffuse.core.draws import Randomness, as_draws
from undiffuse.errors import InputError
from undiffuse.runtime import progress
from undiffuse.sampling.grids import grid
from undiffuse.sampling.krylov import dot
from undiffuse.sampling.loop import Visit
from undiffuse.sampling.multistep import Multistep
from undiffuse.sampling.reward import Reward
from undiffuse.sampling.samples import POSTERIOR_STEPS, empty_batch
from undiffuse.sampling.tweedie import standard_variance
from undiffuse.sampling.twist import Outlook, Twist
from undiffuse.sampling.weights import Weights

COLLAPSED = (
    "The particles collapsed: at some step nearly all of the weight lay on a few of them, so the "
    "samples favour the reward, but do not follow p(x) exp(r(x)). More particles or steps, or a "
    "gentler reward, will help."
)


class Particles(NamedTuple):
    """K weighted particles for each of B items. All but the first two are in float64, on the CPU.

    Attributes:
        samples: One particle of each item, picked by its weight: (B, ...).
        values: All particles: (B, K, ...).
        weights: Their weights, which sum to 1 for each item: (B, K).
        ess: The lowest effective sample size, 1 / sum of weights^2, at any step: (B,).
        log_evidence: The logarithm of an estimate of E[exp r(x)] under the model: (B,). It is
            minus infinity if every particle was ruled out.
    """

    samples: Tensor
    values: Tensor
    weights: Tensor
    ess: Tensor
    log_evidence: Tensor


class Steered:
    """A sampler of p(x) exp(r(x)), for a model p and a reward or log-likelihood r.

    K particles follow the reverse SDE under guidance, and weights correct the guidance's error:

        weight *= value(x_s) / value(x_t) * p(x_s | x_t) / guided p(x_s | x_t),

    where value(x_t) estimates E[exp r(clean) | x_t] from Tweedie's formulas. They are resampled
    whenever the effective sample size falls below K / 2. This is the twisted diffusion sampler of
    Wu et al. 2023, arXiv:2306.17775. One particle is plain guidance, and the error of more falls as
    K^(-1/2), down to that of the solver's steps.

    Args:
        denoiser: The model.
        reward: A function from items, (N, ...), to their r, (N,), whose gradient is used if it has
            one. Booleans state a constraint. Or a `Measurement`, whose r is its log-likelihood.
        particles: K, the number of particles behind each sample.
        eta: The amount of fresh noise, above 0, as in `Multistep`.
        batch: The most particles in one call of the denoiser, but at least one for each item.
    """

    def __init__(
        self,
        denoiser: Denoiser,
        reward: Callable[[Tensor], Any] | Twist,
        particles: int = 16,
        *,
        eta: float = 1.0,
        batch: int | None = None,
    ) -> None:
        if any(isinstance(part, FlowMap) for part in require_denoiser(denoiser).modules()):
            raise InputError("A FlowMap has no score, and cannot be steered: use its teacher.")
        if particles < 1 or not eta > 0:
            raise InputError(f"`particles` and `eta` must be above 0, not {particles} and {eta}.")
        self.denoiser, self.particles, self.batch = denoiser, particles, batch
        self.twist = reward if isinstance(reward, Twist) else Reward(reward)
        self.solver = Multistep(2, eta)

    def sample(
        self,
        shape: Sequence[int],
        condition: Conditioning = None,
        *,
        steps: int = POSTERIOR_STEPS,
        generator: Randomness = None,
        device: torch.device | str | None = None,
    ) -> Particles:
        """Draw particles for a batch of independent samples.

        Args:
            shape: The shape of the batch, (B, ...).
            condition: What the network is given besides, for the B items.
            steps: The number of calls of the denoiser for each particle.
            generator: A `torch.Generator` or `Draws`. By default, PyTorch's global generator.
            device: Where to sample. By default, where the denoiser's weights are.
        """
        with torch.no_grad(), evaluating(self.denoiser):
            like, span = empty_batch(self.denoiser, shape, device), self.denoiser.finite_span
            draws, levels = as_draws(generator, like), grid("auto", steps, span, VE())
            x, condition = self.start(like, levels[0], condition, draws)
            return self.solve(x, levels, condition, draws)

    def start(
        self, like: Tensor, level: Level, condition: Conditioning, draws: Draws
    ) -> tuple[Tensor, Any]:
        """Return the first particles for the B items `like`, (K B, ...), and their condition."""
        condition = select(condition, torch.arange(len(like)).repeat(self.particles), len(like))
        return self.denoiser.start(self._noise(draws, like), level, condition), condition

    def _noise(self, draws: Draws, like: Tensor) -> Tensor:
        """Draw noise for the particles of the B items `like`, in K batches: (K B, ...)."""
        noise = draws.step_noise(like[:, None].expand(-1, self.particles, *like.shape[1:]))
        return noise.transpose(0, 1).flatten(0, 1)

    def _look_ahead(self, x: Tensor, level: Level, condition: Conditioning, weigh: bool) -> Outlook:
        count = len(x) // self.particles
        size, parts = count * max(1, (self.batch or len(x)) // count), []
        for rows in (slice(start, start + size) for start in range(0, len(x), size)):
            given = select(condition, rows, len(x))
            parts.append(self.twist.look_ahead(self.denoiser, x[rows], level, given, weigh))
        return Outlook(*map(torch.cat, zip(*parts, strict=True)))

    @torch.inference_mode(False)  # Guidance needs autograd.
    @torch.no_grad()
    def solve(
        self, x: Tensor, levels: Sequence[Level], condition: Conditioning, draws: Draws
    ) -> Particles:
        """Carry particles down a grid of levels. The last step lands on the guided estimate.

        Args:
            x: The particles at the first level, as K batches of B items: (K B, ...).
            levels: The grid.
            condition: The condition of each particle, which is resampled with it.
            draws: The source of random numbers for the B items.
        """
        size, count = self.particles, len(x) // self.particles
        x, condition = outside_inference((x, condition))
        levels = [Level(*outside_inference((each.alpha, each.sigma))) for each in levels]
        weights, past = Weights(size, count), list[tuple[Level, Tensor]]()
        for level, target in progress.steps(pairwise(levels), len(levels) - 1):
            is_last = target is levels[-1]
            # A lone particle's values cancel, but for the last.
            outlook = self._look_ahead(x, level, condition, size > 1 or is_last)
            doubt = self.twist.caution * standard_variance(level)
            weights.revalue(outlook.log_value, None if is_last else doubt)
            if not is_last:
                rows = weights.resample(draws.uniform())
                latest = level, torch.stack([outlook.clean, outlook.guided])
                past = [(its, both[:, rows]) for its, both in [*past[-1:], latest]]
                x, condition = x[rows], select(condition, rows, len(x))
                x, log_ratio = self._step(x, past, target, self._noise(draws, x[:count]))
                weights.multiply(log_ratio)
        # Both thresholds are hand-set. The first grows slowly, as no fixed share of K survives.
        if size > 1 and (weights.lowest_ess < 1 + size**0.5 / 10).double().mean() >= 0.25:
            warnings.warn(COLLAPSED, stacklevel=4)  # Beyond the two decorators.
        return Particles(
            outlook.guided[weights.pick(draws.uniform(), 1)[0]],
            outlook.guided.unflatten(0, (size, count)).transpose(0, 1),
            weights.shares.T,
            weights.lowest_ess,
            weights.log_evidence,
        )

    def _step(
        self, x: Tensor, past: list[tuple[Level, Tensor]], target: Level, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Take a guided step, and return it with the log of its plain over its guided density.

        Args:
            past: The levels of the latest calls, each with its plain and its guided estimates.
        """
        (plain, deviation), (guided, _) = (
            self.solver.transition(
                [Visit(x, its, Prediction.from_clean(both[which], x, its)) for its, both in past],
                target,
            )
            for which in (0, 1)
        )
        shift = (guided - plain) / deviation
        return guided + deviation * noise, -dot(shift, noise + shift / 2)
