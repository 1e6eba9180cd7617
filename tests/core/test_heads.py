import pytest
import torch
from torch import nn
from torch.testing import assert_close

from undiffuse import InputError
from undiffuse.core import CLEAN, VP, Clipped, Level, Preconditioned, Predicting
from undiffuse.core.heads import TARGETS
from undiffuse.core.schedules import SCHEDULES
from undiffuse.nets import MLP

NOISE = Level.of(0.0, 1.0)


class Exact(nn.Module):
    """The ideal network for each target, from the oracle's density alone."""

    def __init__(self, oracle, target, schedule):
        super().__init__()
        self.oracle, self.target, self.schedule = oracle, target, schedule

    def forward(self, x, t):
        level = self.schedule.level(t)
        score = torch.func.grad(lambda x: self.oracle.log_density(x, level).sum())(x)
        alpha, sigma = level.like(x)
        clean, noise = (x + sigma**2 * score) / alpha, -sigma * score
        return {
            "score": score,
            "noise": noise,
            "clean": clean,
            "velocity": self.schedule.f(t)[:, None] * x - self.schedule.g2(t)[:, None] * score / 2,
            "v": (alpha * noise - sigma * clean) / (alpha**2 + sigma**2).sqrt(),
        }[self.target]


class Recorder(nn.Module):
    def __init__(self, output):
        super().__init__()
        self.output = output

    def forward(self, x, t):
        self.seen = x, t
        return self.output


@pytest.mark.parametrize("name", SCHEDULES)
@pytest.mark.parametrize("target", TARGETS)
def test_an_ideal_network_gives_the_exact_denoiser_at_any_level(mixture, target, name):
    schedule = SCHEDULES[name]()
    head = Predicting(Exact(mixture, target, schedule), target, schedule)
    x = torch.randn(3, 2).double()
    level = Level.of(x.new_tensor([0.3, 1.0, 2.0]), x.new_tensor([1.7, 0.05, 1.0]))
    assert_close(head(x, level), mixture(x, level))


@pytest.mark.parametrize("name", SCHEDULES)
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("end", [CLEAN, NOISE], ids=["clean", "noise"])
def test_end_points_are_finite_or_explained(randomised, target, name, end):
    head, x = Predicting(randomised(MLP(2)), target, SCHEDULES[name]()), torch.randn(3, 2)
    if end is CLEAN:
        preserving = name in ("vp", "ddpm", "ddpm-cosine")
        exists = target in ("noise", "v") or (target == "velocity" and not preserving)
    else:
        exists = name in ("cosine", "linear") and target in ("clean", "velocity", "v")
    if exists:
        assert_close(end.mix(*head(x, end)), x)
    else:
        with pytest.raises(InputError, match=r"end point|alpha = 0"):
            head(x, end)


@pytest.mark.parametrize("end", [CLEAN, NOISE, Level.of(0.4, 3.0)])
def test_preconditioning_is_finite_everywhere(randomised, end):
    x = torch.randn(3, 2)
    assert_close(end.mix(*Preconditioned(randomised(MLP(2)))(x, end)), x)


def test_preconditioning_is_edms():
    x, output, sigma, sd = torch.randn(3, 2), torch.randn(3, 2), 2.0, 0.5
    network, total = Recorder(output), sigma**2 + sd**2
    clean = Preconditioned(network, sd=sd)(x, Level.of(1.0, sigma)).clean
    assert_close(clean, sd**2 / total * x + sigma * sd / total**0.5 * output)
    assert_close(network.seen[0], x / total**0.5)


def test_score_and_velocity_are_read_off_the_pair(mixture):
    schedule, x = VP(), torch.randn(4, 2).double()
    t = torch.full((4,), 0.3).double()
    prediction = mixture(x, schedule.level(t))
    assert_close(prediction.score(schedule.level(t)), Exact(mixture, "score", schedule)(x, t))
    assert_close(prediction.velocity(schedule.rate(t)), Exact(mixture, "velocity", schedule)(x, t))
    with pytest.raises(InputError, match="no score at sigma = 0"):
        prediction.score(CLEAN)
    with pytest.raises(InputError, match="velocity is infinite"):
        prediction.velocity(schedule.rate(0.0))


def test_clipping_recomputes_the_noise(mixture):
    x, level = 3 * torch.randn(50, 2).double(), Level.of(0.8, 0.3)
    clipped = Clipped(mixture, torch.tensor(-1.0), torch.tensor(0.5))(x, level)
    assert_close(clipped.clean, mixture(x, level).clean.clamp(-1, 0.5))
    assert_close(level.mix(*clipped), x)


def test_bfloat16_touches_only_the_network(randomised):
    head, x, level = Preconditioned(randomised(MLP(2))), torch.randn(64, 2), Level.of(1.0, 0.01)
    full, embeddings = head(x, level), []
    head.network.embed.register_forward_hook(lambda *call: embeddings.append(call[-1]))
    head.precision = torch.bfloat16
    low = head(x, level)
    assert low.clean.dtype == embeddings[0].dtype == torch.float32
    assert 0 < (low.clean - full.clean).abs().max() < 5e-4  # bfloat16 alone would give 1e-2.
