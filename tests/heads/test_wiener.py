import pytest
import torch
from torch.testing import assert_close

from undiffuse.core import Level, Preconditioned, Spectrum
from undiffuse.heads import Wiener
from undiffuse.nets import MLP

SPAN = (0.002, 80.0)


def low_rank(count, size):
    """Items of deviations 8, 4 and 2 in three directions, and 0.01 in all; and the directions."""
    directions = torch.linalg.qr(torch.randn(size, 3)).Q.T
    strong = torch.randn(count, 3) * torch.tensor([8.0, 4, 2]) @ directions
    return strong + 0.01 * torch.randn(count, size), directions


@pytest.mark.parametrize("size", [40, 1500])
@pytest.mark.parametrize("sigma", [0.0, 0.3, 5.0])
def test_with_no_correction_the_head_is_the_posterior_mean(size, sigma):
    items, directions = low_rank(4000, size)
    covariance = directions.T * torch.tensor([64.0, 16, 4]) @ directions + 1e-4 * torch.eye(size)
    head = Wiener(MLP(size, 8), SPAN, Spectrum(), Spectrum.fit(items, cross=True))
    level = Level.of(0.8, sigma)
    x = level.mix(items[:20], torch.randn(20, size))
    noised = (0.64 * covariance + sigma**2 * torch.eye(size)).double()
    exact = 0.8 * torch.linalg.solve(noised, x.T.double()).T @ covariance.double()
    assert (head(x, level).clean - exact).norm() < 0.06 * exact.norm()


def test_the_pair_mixes_back(randomised):
    items, _ = low_rank(200, 40)
    head = Wiener(randomised(MLP(40, 8)), SPAN, Spectrum(), Spectrum.fit(items + 1))
    level = Level.of(torch.rand(200), torch.rand(200))
    assert_close(level.mix(*head(items, level)), items, atol=1e-4, rtol=1e-4)


def test_for_white_data_it_is_edm_with_other_scales_around_the_network():
    level, x = Level.of(1.0, 0.7), torch.randn(5, 3)
    wiener = Wiener(lambda x, t: x * 2**0.5 * 1.49**0.5, SPAN, Spectrum(), Spectrum((3,)))
    assert_close(wiener(x, level).clean, Preconditioned(lambda x, t: x)(x, level).clean)


def test_the_correction_has_its_documented_scales():
    """With v = 9, alpha = 0.8, sigma = 3.2 and x = 2: R = 16, and the filter gives 0.9."""
    head = Wiener(lambda x, t: x, SPAN, Spectrum(), Spectrum((1,), std=3))
    clean = head(torch.tensor([[2.0]]), Level.of(0.8, 3.2)).clean
    assert clean.item() == pytest.approx(0.9 + 3.2 * (3 / 4) * 0.9 / 10**0.5, rel=1e-5)


def test_a_long_axis_is_rotated_to_its_principal_directions():
    items, _ = low_rank(4000, 1500)
    spectrum = Spectrum.fit(items)
    assert_close(spectrum.variance[:3].sqrt(), torch.tensor([8.0, 4, 2]), rtol=0.05, atol=0)
    assert spectrum.variance[3:].max() < 1e-3
    assert_close(spectrum.unrotate(spectrum.rotate(items)), items, atol=1e-4, rtol=0)
    assert_close(spectrum.rotate(items).norm(dim=1), items.norm(dim=1))


def test_weights_without_reflections_leave_a_long_axis_as_it_is():
    spectrum = Spectrum.fit(low_rank(100, 1500)[0])
    spectrum.load_state_dict({"mean": torch.zeros(1500), "variance": torch.ones(1500)})
    x = torch.randn(2, 1500)
    assert torch.equal(spectrum.rotate(x), x)
