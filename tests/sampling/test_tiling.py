import pytest
import torch
from torch.testing import assert_close

from undiffuse.core import Level, Preconditioned
from undiffuse.nets import UNet
from undiffuse.sampling.tiling import Tiled, blocks

LEVEL = Level.of(1.0, 0.5)


def test_tiles_of_a_pointwise_denoiser_add_up_to_it():
    inner, x = Preconditioned(lambda x, time: x.tanh()), torch.randn(2, 3, 21, 34)
    assert_close(Tiled(inner, 8, 5)(x, LEVEL).clean, inner(x, LEVEL).clean)


def test_tiles_that_disagree_leave_no_step():
    """Each tile answers with its own mean, which on a ramp jumps by 7 from one to the next."""
    inner = Preconditioned(lambda x, time: x.mean(2, keepdim=True).expand_as(x))
    x = torch.arange(300.0)[None, None]
    skipped = Preconditioned(lambda x, time: 0 * x)(x, LEVEL).clean
    assert ((Tiled(inner, 64, 4)(x, LEVEL).clean - skipped) / 0.4).diff().max() < 1.6


def test_an_error_that_follows_a_networks_patches_cancels():
    inner = Preconditioned(lambda x, time: (-1.0) ** torch.arange(32) + 0 * x)
    x = torch.zeros(1, 1, 128, 128)
    tiled = Tiled(inner, 32, 64)(x, LEVEL).clean[..., 32:-32, 32:-32]
    assert tiled.std() < 0.3 * inner(x[..., :32, :32], LEVEL).clean.std()


@pytest.mark.parametrize(
    ("side", "spatial"), [(8, (45, 32)), (7, (40, 23)), (8, (8, 9)), (6, (77,))]
)
def test_blocks_give_what_the_whole_frame_gives(randomised, side, spatial):
    network = randomised(UNet(1, [side] * len(spatial), (8,), (1,), positions=False))
    tiled, x = Tiled(Preconditioned(network), side, 16), torch.randn(1, 1, *spatial)
    result = torch.full_like(x, torch.nan)
    for outer, inner, place in blocks(spatial, side, 4):
        result[place] = tiled(x[outer], LEVEL).clean[inner]
    assert_close(result, tiled(x, LEVEL).clean)
