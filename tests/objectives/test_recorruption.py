import numpy as np
import pytest
import torch
from scipy.linalg import toeplitz
from torch.testing import assert_close

from undiffuse.core import Condition, Denoiser, Draws, Prediction
from undiffuse.core.level import per_item
from undiffuse.objectives.recorruption import Antithetic, Photons, Recorrupted, Thinning, correlated

LAGS = [[], [0.4, 0.1]]
K = torch.from_numpy(toeplitz([1, 0.4, 0.1, 0]))


def coloured(*shape):
    """Noise with the correlation K along its last axis."""
    return torch.randn(*shape, 4).double() @ torch.linalg.cholesky(K).T


def test_correlating_is_a_product_with_a_toeplitz_matrix_along_each_axis():
    z = torch.randn(2, 1, 3, 4).double()
    down = torch.from_numpy(toeplitz([1, -0.2, 0]))
    assert_close(correlated(z, [[-0.2], [0.4, 0.1]]), down @ z @ K)


def test_antithetic_pairs_measure_the_error_under_correlated_noise():
    clean = torch.randn(50_000, 1, 1, 4).double()
    y, mixing = clean + 0.5 * coloured(50_000, 1, 1), (K + 0.2) / 3
    x, error = Antithetic(0.5, 0.2)(y, torch.randn_like(y), lambda z: correlated(z, LAGS))
    truth = (x @ mixing - clean.repeat(2, 1, 1, 1)).square().mean() / 0.25
    assert_close(error(x @ mixing).mean(), truth, rtol=0.02, atol=0)


@pytest.mark.parametrize("photons", [0.5, 5.0])
def test_thinnings_loss_is_least_at_the_mean_count(photons):
    """Every value has the same mean, so the best estimate is a constant, whatever it is shown."""
    counts = torch.poisson(torch.full((8, 1, 40_000), photons).double())
    y = 0.5 * (2 * (counts + 4 + 3 / 8).sqrt() - 3)
    x, error = Thinning(0.5, 0.7, Photons([3.0], 2.0, 4.0))(y, torch.randn_like(y), lambda z: z)
    shown = ((x / 0.5 + 3) / 2) ** 2 - 4 - 3 / 8

    def loss(offset, slope):
        estimate = photons + offset + slope * (shown - photons)
        return float(error(0.5 * (2 * (estimate + 4 + 1 / 8).sqrt() - 3)).mean())

    for step in np.eye(2) / 10:
        before, here, after = loss(*-step), loss(0, 0), loss(*step)
        assert abs((before - after) / (20 * (before + after - 2 * here))) < 0.03


class Wiener(Denoiser):
    """For standard normal data with own noise 0.6^2 K, and white noise up to the level."""

    def __init__(self, trust):
        super().__init__()
        self.kernel = torch.eye(4) + trust * (K - torch.eye(4))

    def forward(self, x, level, condition=None):
        white = per_item(1 + level.ratio**2 - 0.36, x[:, 0]) * torch.eye(4)
        inverse = torch.linalg.inv(white + 0.36 * self.kernel)[:, None]
        swapped = per_item(condition.values("transform")[:, -1], x) > 0
        return Prediction.from_clean(torch.where(swapped, inverse @ x, x @ inverse), x, level)


@pytest.mark.parametrize("swapped", [0.0, 1.0])
def test_both_parts_of_the_loss_are_least_at_the_true_correlation(swapped):
    count = 20_000
    y = torch.randn(count, 1, 4, 4).double() + 0.6 * coloured(count, 1, 4)
    told = Condition.of(transform=torch.tensor([0, 0, swapped]).expand(count, 3))
    extra = [lambda quantile: 0.3 + quantile / 4] * 2

    def losses(trust):
        objective = Recorrupted(Wiener(trust), 0.6, Antithetic(0.6, 0.1), LAGS, *extra, 0.5)
        each = objective(y.mT if swapped else y, told, Draws([0], range(count), count))
        return each.view(2, -1).mean(1)

    before, here, after = map(losses, (0.5, 1, 1.5))
    assert ((before - after) / (4 * (before + after - 2 * here))).abs().max() < 0.15


class Shrinking(Denoiser):
    def __init__(self, factors):
        super().__init__()
        self.factors = factors

    def forward(self, x, level, condition=None):
        return Prediction.from_clean(self.factors * x, x, level)


def test_values_without_noise_are_their_own_target():
    """Of x = y + 0.1 z, the best factor is 1 / 1.01 where y is clean, and else 1 / 1.26."""
    count, quiet = 40_000, torch.tensor([True, False])
    y = torch.randn(count, 1, 2).double() + 0.5 * ~quiet * torch.randn(count, 1, 2)
    factors, extra = torch.ones(2).double().requires_grad_(), [lambda quantile: 1 + quantile] * 2
    objective = Recorrupted(
        Shrinking(factors), 0.5, Antithetic(0.5, 0.2), (), *extra, 1.0, 0, quiet.expand_as
    )
    loss = objective(y, None, Draws([0], range(count), count)).mean()
    assert loss.item() == pytest.approx(1.25 * (0.01 + 0.26) / 2 / 0.25, rel=0.03)
    (slope,) = torch.autograd.grad(loss, factors, create_graph=True)
    (curvature,) = torch.autograd.grad(slope.sum(), factors)
    assert (factors - slope / curvature).tolist() == pytest.approx([1 / 1.01, 1 / 1.26], abs=0.01)
