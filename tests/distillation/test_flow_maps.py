import pytest
import torch

from undiffuse.core import (
    CLEAN,
    Cosine,
    Discrete,
    Draws,
    FlowMap,
    Level,
    Linear,
    Preconditioned,
    Predicting,
    Prediction,
)
from undiffuse.core.denoiser import Denoiser
from undiffuse.core.flowmap import ladder
from undiffuse.distillation import Consistency, Continuous, MeanFlow, Trajectory
from undiffuse.distillation.clusters import Clusters
from undiffuse.distillation.continuous import drift
from undiffuse.nets import MLP, UNet
from undiffuse.oracles import Gaussian
from undiffuse.pretrained.unet import DiffusersUNet
from undiffuse.sampling import Hop, solve

FOREIGN = {
    "sample_size": 8,
    "in_channels": 2,
    "out_channels": 2,
    "block_out_channels": [8, 8],
    "down_block_types": ["DownBlock2D", "AttnDownBlock2D"],
    "up_block_types": ["AttnUpBlock2D", "UpBlock2D"],
    "layers_per_block": 1,
    "norm_num_groups": 4,
}
HEADS = {
    "mlp": lambda: Preconditioned(MLP(128, 16, aimed=True)),
    "unet": lambda: Preconditioned(UNet(2, (8, 8), (8, 16), aimed=True)),
    "diffusers": lambda: Predicting(DiffusersUNet(FOREIGN, 10, True), "noise", Discrete.cosine(10)),
}


@pytest.mark.parametrize("schedule", [Cosine(), Linear()])
@pytest.mark.parametrize("kind", HEADS)
def test_the_jvp_agrees_with_finite_differences_through_attention(kind, schedule, randomised):
    student = FlowMap(randomised(HEADS[kind]()).double().eval(), aimed=True)
    x, velocity = torch.randn(2, 3, 2, 8, 8, dtype=torch.float64)
    t, target = torch.tensor([0.33, 0.52, 0.77]).double(), schedule.level(0.2)
    # diffusers embeds its time in float32, whatever the weights.
    step, tolerance = (1e-3, 3e-3) if kind == "diffusers" else (1e-6, 1e-7)
    ahead, behind = (
        student.jump(x + h * velocity, schedule.level(t + h), target) for h in (step, -step)
    )
    exact = drift(student, x, t, velocity, target, schedule)
    assert (exact - (ahead - behind) / (2 * step)).norm() < tolerance * exact.norm()


def test_a_flow_map_to_its_own_level_is_the_identity_and_others_depend_on_the_target(randomised):
    student, x, level = (
        FlowMap(randomised(HEADS["mlp"]()), True),
        torch.randn(4, 128),
        Level.unit(2.0),
    )
    torch.testing.assert_close(student.jump(x, level, level), x)
    assert (student(x, level, None, level).clean - student(x, level).clean).abs().max() > 1e-4


class Exact(Denoiser):
    """The exact flow map of N(0, 0.25): it scales x by the ratio of the deviations."""

    def forward(self, x, level, condition=None, gap=None):
        angle = torch.atan2(level.sigma, level.alpha)
        lower = (angle - (angle if gap is None else gap.clamp(min=1e-7)))[..., None]
        alpha, sigma = level.like(x)
        end = x * (lower.cos() / 2).hypot(lower.sin()) / (alpha / 2).hypot(sigma)
        sine = sigma * lower.cos() - alpha * lower.sin()
        return Prediction(
            (sigma * end - lower.sin() * x) / sine, (lower.cos() * x - alpha * end) / sine
        )


class Unaimed(Denoiser):
    """A denoiser that ignores its target, so that each jump is a DDIM step."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x, level, condition=None, gap=None):
        return self.inner(x, level)


@pytest.mark.parametrize("gamma", [0, 0.6, 1])
def test_gamma_sampling_of_an_exact_flow_map_keeps_the_distribution(gamma):
    levels, z = (
        [ladder(place, (0.01, 10)) for place in (1, 0.6, 0.3)],
        torch.randn(40_000, 1).double(),
    )
    x, draws = z * (levels[0].alpha / 2).hypot(levels[0].sigma), Draws([0], range(40_000), 40_000)
    end = solve(FlowMap(Exact(), True), x, [*levels, CLEAN], Hop(gamma), None, draws)
    assert end.std() == pytest.approx(0.5, abs=0.006)
    assert ((end - z / 2).abs().max() < 1e-5) == (gamma == 0)


@pytest.mark.parametrize("loss", [Consistency, Trajectory, Continuous, MeanFlow])
def test_the_exact_flow_map_has_almost_no_loss_and_the_teachers_own_step_has_more(loss):
    teacher = Gaussian(torch.zeros(1).double(), torch.tensor([[0.25]]).double())
    clean, aimed = teacher.sample(2000), loss in (Trajectory, MeanFlow)
    exact, plain = (
        loss(FlowMap(head, aimed, (0.002, 10)), teacher)(clean, progress=1.0).mean()
        for head in (Exact(), Unaimed(teacher))
    )
    assert exact < 0.03 * plain


def test_clusters_give_each_mode_its_weight_and_spread(mixture):
    prior = Clusters.around(mixture.sample(4000).float(), 30)
    samples, level = torch.randn(20_000, 2), Level.unit(0.5)
    ours = prior.colour(samples, level).double()
    theirs = level.mix(mixture.sample(20_000), torch.randn(20_000, 2).double())
    assert abs((mixture.log_density(ours, level) - mixture.log_density(theirs, level)).mean()) < 0.1
    torch.testing.assert_close(ours.mean(0), theirs.mean(0), atol=0.06, rtol=0)


def test_a_plain_miss_is_the_error_in_velocity_and_the_knee_bends_it_to_a_norm():
    level, target, (clean, noise) = Level.unit(2.0), Level.unit(0.5), torch.randn(2, 5, 3).double()
    wrong = Prediction(clean + 0.1 * level.sigma, noise - 0.1 * level.alpha)  # The same x.
    loss = Consistency(FlowMap(Exact()), knee=1.0)
    assert loss.miss(wrong, target.mix(clean, noise), level, target).numpy() == pytest.approx(0.1)
    small, large = loss.distance(torch.tensor([[1e-3], [1e3]]))
    assert (small, large) == pytest.approx((1e-6, 2e3), rel=0.01)


def test_meanflows_plain_residual_at_the_exact_map_is_the_items_own_scatter():
    """Its loss's gradient is then zero on average, as flow matching's is."""
    student, x, t = (
        FlowMap(Exact(), True),
        torch.randn(9, 1).double(),
        torch.full((9,), 0.6).double(),
    )
    own = student(x, Linear().level(t), None, Linear().level(t)).velocity(Linear().rate(t))
    change = MeanFlow(student).change(x, t, own + 0.7, Linear().level(0.2), None)
    assert change.numpy() == pytest.approx(0.7, abs=1e-4)
