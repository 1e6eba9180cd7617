import pytest
import torch
from torch.testing import assert_close

from undiffuse.nets import MLP, UNet
from undiffuse.nets.layers import Attention
from undiffuse.nets.unet import fold, unfold

SHAPES = [(7,), (2, 101), (5, 7, 10), (1, 1, 9), (1, 9, 9, 9)]
TIME, LABEL = torch.tensor([0.3, -0.8]).double(), torch.tensor([1, -1])


@pytest.fixture(params=SHAPES, ids=str)
def case(request, randomised):
    channels, *spatial = request.param
    network = UNet(channels, spatial, (8, 16), classes=2) if spatial else MLP(channels, classes=2)
    return randomised(network).double(), torch.randn(2, *request.param).double()


def difference(function, h=1e-6):
    return (function(h) - function(-h)) / (2 * h)


def test_forward_mode_matches_finite_differences(case):
    network, x = case
    v = torch.randn_like(x)
    _, tangent = torch.func.jvp(lambda x, t: network(x, t, LABEL), (x, TIME), (v, TIME))
    assert tangent.shape == x.shape
    assert_close(tangent, difference(lambda h: network(x + h * v, TIME + h * TIME, LABEL)))


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_derivatives_can_be_trained_through(case, mode):
    network, x = case
    v, weight = torch.randn_like(x), next(network.enter.parameters())

    def form():
        if mode == "forward":
            return (torch.func.jvp(lambda x: network(x, TIME), (x,), (v,))[1] * v).sum()
        y = x.clone().requires_grad_()
        return (torch.autograd.grad(network(y, TIME), y, v, create_graph=True)[0] * v).sum()

    direction, start = torch.randn_like(weight), weight.detach().clone()
    exact = (torch.autograd.grad(form(), weight)[0] * direction).sum()

    def moved(h):
        weight.data = start + h * direction
        return form().detach()

    assert_close(exact, difference(moved), rtol=1e-5, atol=1e-6)


def test_items_are_independent_and_labels_count(case):
    network, x = case
    both = network(x, TIME, LABEL)
    assert_close(both[1:], network(x[1:], TIME[1:]))
    assert not torch.allclose(both[:1], network(x[:1], TIME[:1]))


@pytest.mark.parametrize("shape", SHAPES[1:], ids=str)
def test_folding_keeps_patches_together_and_is_undone(shape):
    x = torch.randn(2, *shape)
    folded, axes = fold(x, 2), len(shape) - 1
    assert_close(folded[(0, ..., *[0] * axes)].sum(), x[(0, ..., *[slice(2)] * axes)].sum())
    assert unfold(folded, 2, shape[1:]).equal(x)


def test_attention_is_pytorchs(randomised):
    ours, x = randomised(Attention(64)), torch.randn(2, 64, 5)
    theirs = torch.nn.MultiheadAttention(64, 2, bias=False, batch_first=True)
    theirs.in_proj_weight, theirs.out_proj.weight = ours.project.weight, ours.merge.weight
    tokens = torch.nn.functional.rms_norm(x.mT, (64,), eps=1e-4)
    assert_close(ours(x, None), x + theirs(tokens, tokens, tokens)[0].mT)


def test_a_thin_volume_has_the_same_gradient_in_bfloat16(randomised):
    network, x = randomised(UNet(1, (4, 8, 8), (48,), (1,))), torch.randn(32, 1, 4, 8, 8)

    def gradient(lowered):
        with torch.autocast("cpu", torch.bfloat16, lowered):
            loss = network(x, torch.zeros(1)).float().square().mean()
        return torch.autograd.grad(loss, network.stage.blocks[0].first.weight)[0]

    assert (gradient(True) - gradient(False)).norm() < 0.1 * gradient(False).norm()
