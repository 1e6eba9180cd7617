import pytest
import torch
from diffusers import DDIMScheduler, FlowMatchEulerDiscreteScheduler, UNet2DModel
from torch.testing import assert_close

from undiffuse.core import Level
from undiffuse.nets import from_diffusers


@pytest.fixture
def unet():
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    sizes = {"block_out_channels": [8], "norm_num_groups": 2, "layers_per_block": 1}
    return UNet2DModel(num_class_embeds=3, **blocks, **sizes).eval()


@pytest.mark.parametrize("prediction", ["epsilon", "v_prediction", "sample"])
def test_the_clean_estimate_is_that_of_the_scheduler(unet, prediction):
    scheduler = DDIMScheduler(prediction_type=prediction, clip_sample=False)
    scheduler.set_timesteps(10)
    x, given = torch.randn(2, 3, 4, 4), {"class_labels": torch.tensor([0, 2])}
    expected = scheduler.step(unet(x, 300, **given).sample, 300, x).pred_original_sample
    share = scheduler.alphas_cumprod[300].double()
    clean = from_diffusers(unet, scheduler)(x, Level(share.sqrt(), (1 - share).sqrt()), given).clean
    assert_close(clean, expected, atol=1e-3, rtol=0)


def test_a_flows_step_is_that_of_the_scheduler(unet):
    scheduler = FlowMatchEulerDiscreteScheduler()
    scheduler.set_timesteps(4)
    x, labels = torch.randn(2, 3, 4, 4), torch.tensor([0, 2])
    time, (level, target) = scheduler.timesteps[1], scheduler.sigmas[1:3].double()
    expected = scheduler.step(unet(x, time, labels).sample, time, x).prev_sample
    pair = from_diffusers(unet, scheduler)(x, Level(1 - level, level), labels)
    assert_close(Level(1 - target, target).mix(*pair), expected, atol=1e-3, rtol=0)
