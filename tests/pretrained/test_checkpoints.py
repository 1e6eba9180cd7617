"""What a diffusers folder leaves unsaid, or lacks."""

import json
from pathlib import Path

import diffusers
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

import undiffuse
from undiffuse import InputError
from undiffuse.kinds.grids.report import gallery

WEIGHTS = "diffusion_pytorch_model.safetensors"


def checkpoint(folder, name="DDPMScheduler", **scheduler):
    """Of one channel. Its scheduler's config holds only what is given here."""
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    unet = diffusers.UNet2DModel(8, 1, 1, block_out_channels=[8], norm_num_groups=2, **blocks)
    unet.save_pretrained(folder)
    config = {"_class_name": name} | scheduler
    (folder / "scheduler_config.json").write_text(json.dumps(config))
    return unet, getattr(diffusers, name).from_config(config)


@pytest.mark.parametrize(
    ("name", "stated", "clips"),
    [
        ("DDPMScheduler", {}, True),
        ("DDIMScheduler", {"clip_sample": False}, False),
        ("HeunDiscreteScheduler", {}, False),
        ("LCMScheduler", {"num_train_timesteps": 100}, False),
        ("PNDMScheduler", {"clip_sample": True}, False),
    ],
)
@pytest.mark.filterwarnings("ignore:__array__ implementation")
def test_absent_keys_take_their_classs_defaults(tmp_path, name, stated, clips):
    _, scheduler = checkpoint(tmp_path, name, **stated)
    config = undiffuse.load(tmp_path).config
    np.testing.assert_allclose(config.schedule, scheduler.betas, rtol=1e-5)
    assert config.sampler.clip is clips


@torch.no_grad()
@pytest.mark.parametrize("stated", [{}, {"clip_sample": False, "thresholding": True}])
def test_clipping_and_thresholding_sample_as_in_diffusers(tmp_path, stated):
    unet, ddim = checkpoint(
        tmp_path, "DDIMScheduler", num_train_timesteps=10, beta_end=0.3, **stated
    )
    x = torch.randn(2, 1, 8, 8)
    model = undiffuse.load(tmp_path, device="cpu")
    ours = model.sample(noise=x.permute(0, 2, 3, 1), solver="ddim", grid="time", steps=10)
    ddim.set_timesteps(10)
    for t in ddim.timesteps:
        x = ddim.step(unet(x, t).sample, t, x, use_clipped_model_output=True).prev_sample
    np.testing.assert_allclose(ours, 127.5 * (x.permute(0, 2, 3, 1) + 1), atol=0.52)


@pytest.mark.parametrize(
    "stated", [{"thresholding": True, "sample_max_value": 1.5}, {"clip_sample_range": 1.5}]
)
def test_a_limit_that_is_not_followed_is_told_of(tmp_path, stated):
    checkpoint(tmp_path, **stated)
    with pytest.warns(UserWarning, match=f"{list(stated)[-1]} of 1.5"):
        undiffuse.load(tmp_path)


@pytest.mark.parametrize("lost", ["conv_out.bias", "mid_block.attentions.0.to_q", "_block"])
def test_missing_weights_are_refused_by_name(tmp_path, lost):
    checkpoint(tmp_path)
    weights = {key: value.clone() for key, value in load_file(tmp_path / WEIGHTS).items()}
    save_file({key: value for key, value in weights.items() if lost not in key}, tmp_path / WEIGHTS)
    with pytest.raises(InputError, match=rf"lacks the weights \S*{lost}"):
        undiffuse.load(tmp_path)


@pytest.mark.filterwarnings("ignore:The noise looks clipped")
def test_one_channel_takes_grey_images(tmp_path, rng, command, monkeypatch):
    checkpoint(tmp_path / "hub", num_train_timesteps=20, beta_end=0.3)
    model, grey = undiffuse.load("hub"), rng.integers(0, 256, (16, 8, 8), np.uint8)
    mask = np.eye(8, dtype=bool)
    for call in (
        lambda x: model.fill(x, mask, steps=2),
        lambda x: model.denoise(x, noise_std=70),
    ):
        np.testing.assert_array_equal(call(grey)[..., None], call(grey[..., None]), strict=True)
    first, second = (model.likelihood(x, steps=2) for x in (grey, grey[..., None]))
    np.testing.assert_array_equal(first.log_density, second.log_density)
    assert model.interpolate(grey[0], grey[1], 2, steps=2).shape == (2, 8, 8, 1)

    Path("photos").mkdir()
    for number, image in enumerate(grey):
        Image.fromarray(image).save(f"photos/{number:02}.png")
    np.save("mask.npy", mask)
    assert command("fill hub photos --mask mask.npy --steps 2 -o filled")[0] == 0
    np.testing.assert_array_equal(np.asarray(Image.open("filled/03.png"))[~mask], grey[3][~mask])
    tuned = undiffuse.train("photos", init="hub", iterations=1, batch_size=2)
    assert tuned.sample(2, steps=2).shape == (2, 8, 8, 1)
    monkeypatch.setattr(gallery, "are_images", lambda sets: False)  # No DINOv2, which is slow.
    assert undiffuse.evaluate(tuned, "photos", n=8, steps=2)["is_training_data"]
