"""Each operator against a peer, and its adjoint against the operator."""

import numpy as np
import pytest
import torch
from scipy import ndimage
from skimage.transform import radon
from torch.testing import assert_close

from undiffuse import InputError
from undiffuse.sampling import (
    blur,
    convolution,
    downsampling,
    fourier_sampling,
    masking,
    projection,
    tomography,
)
from undiffuse.sampling.linearising import is_affine

KNOWN = torch.rand(20, 23, generator=torch.Generator().manual_seed(0)) < 0.4
OPERATORS = {
    "blur": blur(1.3),
    "convolution": convolution(torch.arange(20.0).reshape(4, 5)),
    "downsampling": downsampling(3),
    "masking": masking(KNOWN),
    "fourier_sampling": fourier_sampling(KNOWN),
    "projection": projection(7, 31),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_the_gradient_is_the_adjoint(name, monkeypatch):
    monkeypatch.setattr(tomography, "AT_ONCE", 2000)  # The angles then come in several parts.
    x = torch.randn(2, 3, 20, 23, dtype=torch.float64, requires_grad=True)
    y = OPERATORS[name](x)
    u = torch.randn_like(y)
    (pulled,) = torch.autograd.grad(y, x, u)
    assert_close((y.conj() * u).real.sum(), (x * pulled).sum())
    assert is_affine(OPERATORS[name], x.detach().float())


@pytest.mark.parametrize("operator", [lambda x: x**2.2, torch.abs, lambda x: x.clamp(-3, 3)])
def test_a_curve_is_found_not_to_be_linear(operator):
    assert not is_affine(operator, torch.zeros(1, 1, 16, 16))


def test_blurring_and_downsampling_agree_with_their_peers():
    x = torch.randn(1, 2, 20, 24).double()
    assert_close(downsampling(4)(x), torch.nn.functional.avg_pool2d(x, 4))
    blurred = torch.from_numpy(ndimage.gaussian_filter(x, 1.2, axes=(2, 3), truncate=6))
    assert_close(blur(1.2)(x)[..., 7:-7, 7:-7], blurred[..., 7:-7, 7:-7], atol=1e-6, rtol=0)


@pytest.mark.parametrize("shape", [(5, 7), (4, 6), (1, 3), (3, 2, 5), (4,)])
def test_convolution_is_scipys(shape, rng):
    kernel, x = rng.random(shape), rng.random((9, 10, 11)[: len(shape)])
    ours = convolution(torch.tensor(kernel))(torch.tensor(x)[None, None])[0, 0]
    np.testing.assert_allclose(ours, ndimage.convolve(x, kernel))


def test_fourier_sampling_is_numpys_centred_transform(rng):
    x = rng.random((20, 23))
    expected = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(x), norm="ortho")) * KNOWN.numpy()
    np.testing.assert_allclose(
        OPERATORS["fourier_sampling"](torch.tensor(x)[None, None])[0, 0], expected
    )


@pytest.mark.parametrize("side", [24, 25])
def test_projection_is_scikit_images_radon_transform(side, rng):
    x, degrees = np.pad(rng.random((side - 10, side - 10)), 5), np.arange(9) * 20.0
    for circle in (True, False):
        expected = radon(x, degrees, circle=circle)
        ours = projection(9, len(expected))(torch.tensor(x)[None, None])[0, 0]
        np.testing.assert_allclose(ours, expected, atol=1e-9)


@pytest.mark.parametrize("name", ["convolution", "fourier_sampling"])
def test_a_pattern_that_does_not_fit_is_refused_with_both_shapes(name):
    with pytest.raises(InputError, match=r"shape \(\d+, \d+\).*\(3, 3\)"):
        OPERATORS[name](torch.zeros(1, 1, 3, 3))
