"""Parametrisations, and the preconditioning of Karras et al. 2022, arXiv:2206.00364, table 1."""

import torch
from torch import Tensor, nn

from undiffuse.core import VP, Level, Preconditioned, Predicting, Schedule
from undiffuse.core.level import per_item
from undiffuse.core.schedules import SCHEDULES
from undiffuse.identities.bench import gradient, mixture
from undiffuse.identities.checks import Errors, check

HEADS = ("noise", "clean", "score", "velocity")


class _Perfect(nn.Module):
    """The best network for one head, worked out from the gradient of the log-density alone."""

    def __init__(self, head: str, schedule: Schedule) -> None:
        super().__init__()
        self.head, self.schedule = head, schedule

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        level = self.schedule.level(t)
        score, (alpha, sigma) = (
            gradient(lambda x: mixture().log_density(x, level), x),
            level.like(x),
        )
        f, g2 = per_item(self.schedule.f(t), x), per_item(self.schedule.g2(t), x)
        outputs = -sigma * score, (x + sigma**2 * score) / alpha, score, f * x - g2 * score / 2
        return outputs[HEADS.index(self.head)]


@check(11, 1e-8)
def parametrisations() -> Errors:
    """Noise, clean, score and velocity heads agree, with velocity f x - g^2 score / 2.

    Control: a noise network read as a score.
    """
    x = torch.randn(40, 2, dtype=torch.float64)
    level = Level.of(0.7, torch.logspace(-1, 1, 40, dtype=torch.float64))

    def error(network: str, head: str, schedule: Schedule) -> Tensor:
        predicted = Predicting(_Perfect(network, schedule), head, schedule)(x, level)
        return torch.cat(predicted) - torch.cat(mixture()(x, level))

    errors = [error(head, head, schedule()) for head in HEADS for schedule in SCHEDULES.values()]
    return torch.stack(errors), error("noise", "score", VP())


class _Constant(nn.Module):
    """A network that answers with one number, and remembers what it was shown."""

    def __init__(self, answer: float) -> None:
        super().__init__()
        self.answer = answer

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        self.shown = x
        return torch.full_like(x, self.answer)


@check(16, 0.02)
def edm_coefficients() -> Errors:
    """EDM's input and target have unit variance, and c_out is the least, on every schedule.

    Control: coefficients for data of another deviation.
    """
    clean, noise = torch.randn(2, 200_000, 1, dtype=torch.float64)
    clean = 1.3 * clean.sign()  # The result needs no Gaussian data.

    def error(sd: float, level: Level) -> Tensor:
        x, networks = level.mix(clean, noise), (_Constant(0), _Constant(1))
        skip, one = (Preconditioned(network, sd=sd)(x, level).clean for network in networks)
        c_out, least = (one - skip).mean(), (clean - x * (x * clean).sum() / x.square().sum()).std()
        return torch.stack(
            [networks[0].shown.var(), (clean - skip).var() / c_out**2, c_out / least]
        )

    levels = [schedule().level(t) for schedule in SCHEDULES.values() for t in (0.01, 0.4, 1.0)]
    right, wrong = (torch.stack([error(sd, level) - 1 for level in levels]) for sd in (1.3, 1.0))
    return right, wrong
