import diffusers
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import undiffuse
from undiffuse.core import Level
from undiffuse.jobs.sample import generation
from undiffuse.pretrained.deep_cache import as_requested
from undiffuse.runtime.requests import Request, requesting
from undiffuse.sampling.shortcuts import Shortcuts
from undiffuse.settings import Sampling


def pixel_unet(layers=2):
    blocks = "DownBlock2D", "AttnDownBlock2D"
    return diffusers.UNet2DModel(
        block_out_channels=[8, 16],
        layers_per_block=layers,
        norm_num_groups=2,
        down_block_types=blocks,
        up_block_types=[name.replace("Down", "Up") for name in reversed(blocks)],
    )


@pytest.mark.parametrize("layers", [1, 2])
@torch.no_grad()
def test_features_of_the_same_input_give_the_same_output_for_less_work(layers):
    unet, (x, other) = pixel_unet(layers), torch.randn(2, 4, 3, 8, 8)

    def call(x):
        with FlopCounterMode(display=False) as counter:
            return as_requested(unet)(x, 500).sample, counter.get_total_flops()

    exact, work = call(x)
    with requesting(request := Request(features={})):
        assert call(x)[0].equal(exact)
    with requesting(request._replace(reuse=True)):
        again, less = call(x)
        half, reused = call(x[2:])[0], call(other)[0]
    torch.testing.assert_close(again, exact)
    torch.testing.assert_close(half, exact[2:])
    assert less < 0.4 * work
    assert not reused.allclose(call(other)[0], atol=1e-2)
    assert call(x)[0].equal(exact)  # The U-Net itself is unchanged.


def test_an_unknown_outermost_block_is_left_whole():
    unet = pixel_unet()
    with requesting(Request(features={})):
        assert as_requested(unet) is not unet
        unet.down_blocks = unet.down_blocks[::-1]
        assert as_requested(unet) is unet


@pytest.mark.parametrize("name", ["sd1", "xl"])
def test_a_pipeline_reuses_features_across_guidance_and_in_a_backward_pass(published, name):
    model = undiffuse.load(published(name)[0], device="cpu")
    samples = generation(model, Sampling(prompt="a cat", n=2))
    x, condition, *_ = samples.start(range(2))
    high, low = Level.unit(2.0001), Level.unit(1.9999)
    for more in {}, {"unguided_below": 2.0}:
        results = []
        for reuse_below in 0.0, 2.0:
            denoiser = samples.with_shortcuts(Shortcuts(reuse_below=reuse_below, **more))
            denoiser(x.requires_grad_(), high, condition)
            clean = denoiser(x, low, condition).clean
            results.append((clean, *torch.autograd.grad(clean.square().sum(), x)))
        for exact, reused in zip(*results, strict=True):
            assert 0 < (reused - exact).norm() < 0.01 * exact.norm()
