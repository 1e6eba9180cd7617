"""The kernels that a `Request` asks for are near PyTorch's operations, and serve only then."""

import pytest
import torch
from torch.nn.functional import conv2d, group_norm, linear, scaled_dot_product_attention, silu

from undiffuse.runtime.devices import pick_precision
from undiffuse.runtime.kernels import bfloat16, fast_kernels, int8
from undiffuse.runtime.requests import Request, requesting

needs_int8 = pytest.mark.skipif(not int8.is_available(), reason="needs VNNI")


def error(found, exact):
    return float((found - exact).norm() / exact.norm())


@pytest.fixture
def layer():
    channel_scales = torch.logspace(-2, 1, 72).view(-1, 1, 1, 1)
    return torch.randn(3, 64, 9, 7), channel_scales * torch.randn(72, 64, 3, 3), torch.randn(72)


@needs_int8
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("activation", [silu, torch.neg])
@pytest.mark.parametrize("geometry", [{"padding": 1}, {"stride": (2, 2)}])
def test_int8_is_near_in_every_item_and_channel(layer, dtype, activation, geometry):
    x, weight, bias = layer
    x = activation(x * torch.tensor([0.01, 1, 3]).view(-1, 1, 1, 1)).to(dtype)
    before, bias = x.clone(), bias * 1e-3
    found = int8.conv2d(x, weight, bias, **geometry)
    exact = conv2d(x.float(), weight, bias, **geometry)
    assert found.dtype == dtype and torch.equal(x, before)
    assert max(map(error, found[1:], exact[1:])) < 0.02 and error(found[0], exact[0]) < 0.1
    assert max(map(error, found.unbind(1), exact.unbind(1))) < 0.03


@needs_int8
def test_an_item_does_not_depend_on_its_batch_and_new_weights_are_seen(layer):
    x, weight, bias = layer
    x[0] *= 50
    together = int8.conv2d(x, weight, bias)
    torch.testing.assert_close(int8.conv2d(x[2:], weight, bias), together[2:])
    weight.mul_(-3)
    assert error(int8.conv2d(x, weight, bias), conv2d(x, weight, bias)) < 0.02


@needs_int8
def test_int8_serves_only_a_request_and_no_gradient(layer):
    x, weight, _ = layer

    def convolved():
        with fast_kernels(x):
            return error(conv2d(x, weight, padding=1).detach(), exact)

    exact = conv2d(x, weight, padding=1)
    assert convolved() < 1e-4
    with requesting(Request(int8=True)):
        assert 1e-3 < convolved() < 0.02
        x.requires_grad_()
        assert convolved() < 1e-4


def test_bfloat16_serves_a_request_where_it_is_native(layer):
    x, weight, _ = layer
    with requesting(Request(bfloat16=True)), fast_kernels(x):
        assert conv2d(x, weight).dtype == pick_precision("auto", x.device)


def test_the_ways_around_slow_bfloat16_kernels_give_their_results():
    x, weight, gain = torch.randn(2, 3, 16, 16).bfloat16(), torch.randn(5, 16), torch.randn(3)
    pairs = [
        (bfloat16.group_norm(x, 3, gain), group_norm(x.float(), 3, gain)),
        (bfloat16.linear(x.mT, weight.bfloat16()), linear(x.mT.float(), weight)),
        (
            bfloat16.attention(x, x.flip(2), x.mT),
            scaled_dot_product_attention(x.float(), x.flip(2).float(), x.mT.float()),
        ),
    ]
    assert max(error(*pair) for pair in pairs) < 0.02
