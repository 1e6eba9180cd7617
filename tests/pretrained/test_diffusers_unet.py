import json

import numpy as np
import pytest
import torch
from diffusers import DDIMScheduler, DDPMPipeline, DDPMScheduler, UNet2DModel
from torch.testing import assert_close

import undiffuse
from undiffuse import InputError
from undiffuse.core import Clipped, Draws
from undiffuse.sampling import DDIM, Ancestral, solve

CIFAR = "google/ddpm-cifar10-32"


@pytest.fixture(scope="module")
def cifar():
    return undiffuse.load(CIFAR, device="cpu"), UNet2DModel.from_pretrained(CIFAR)


def tiny(folder, **scheduler):
    blocks = {"down_block_types": ["DownBlock2D"] * 2, "up_block_types": ["UpBlock2D"] * 2}
    unet = UNet2DModel(8, block_out_channels=(8, 8), norm_num_groups=2, **blocks)
    pipeline = DDPMPipeline(unet, DDPMScheduler(**scheduler))
    pipeline.save_pretrained(folder)
    return pipeline


@pytest.mark.slow
@torch.no_grad()
@pytest.mark.parametrize("timestep", [999, 500, 20, 1, 0])
def test_ddpm_and_ddim_steps_are_diffusers(cifar, timestep, monkeypatch):
    model, unet = cifar
    x, denoiser = torch.randn(1, 3, 32, 32), Clipped(model.denoiser, *model.codec.bounds())
    output, level = unet(x, timestep).sample, model.schedule.level((timestep + 1) / 1000)

    noise = Draws([0], range(1), 1).normal(x)
    monkeypatch.setattr("diffusers.schedulers.scheduling_ddpm.randn_tensor", lambda *_, **__: noise)
    theirs = DDPMScheduler.from_pretrained(CIFAR).step(output, timestep, x).prev_sample
    levels = [level, model.schedule.level(timestep / 1000)]
    solver = Ancestral(model.config.sampler.variance)
    ours = solve(denoiser, x, levels, solver, generator=Draws([0], range(1), 1))
    assert_close(ours, theirs, atol=1e-4, rtol=0)

    ddim = DDIMScheduler.from_pretrained(CIFAR)
    ddim.set_timesteps(50)
    theirs = ddim.step(output, timestep, x, use_clipped_model_output=True).prev_sample
    levels = [level, model.schedule.level(max(0, timestep - 19) / 1000)]
    assert_close(solve(denoiser, x, levels, DDIM()), theirs, atol=1e-4, rtol=0)


@torch.no_grad()
@pytest.mark.parametrize(
    "scheduler",
    [
        {"prediction_type": "epsilon", "beta_schedule": "scaled_linear"},
        {"prediction_type": "sample", "beta_schedule": "squaredcos_cap_v2"},
        {"prediction_type": "v_prediction", "trained_betas": np.linspace(0.01, 0.3, 10).tolist()},
    ],
)
def test_a_folder_samples_as_diffusers_does_and_survives_saving(tmp_path, scheduler):
    pipeline = tiny(tmp_path / "theirs", num_train_timesteps=10, **scheduler)
    ddim, x = DDIMScheduler.from_config(pipeline.scheduler.config), torch.randn(2, 3, 8, 8)
    noise = x.permute(0, 2, 3, 1)
    ddim.set_timesteps(10)
    for t in ddim.timesteps:
        x = ddim.step(pipeline.unet(x, t).sample, t, x, use_clipped_model_output=True).prev_sample
    undiffuse.load(tmp_path / "theirs").save(tmp_path / "ours")
    model = undiffuse.load(tmp_path / "ours", device="cpu")
    ours = model.sample(noise=noise, solver="ddim", grid="time", steps=10)
    assert ours.dtype == np.uint8
    np.testing.assert_allclose(ours, 127.5 * (x.permute(0, 2, 3, 1) + 1), atol=0.52)


@pytest.mark.parametrize(
    ("file", "change", "reason"),
    [
        ("unet/config.json", {"_class_name": "UNet2DConditionModel"}, "UNet2DConditionModel"),
        ("unet/config.json", {"out_channels": 6}, "more than one value"),
        ("model_index.json", {"vqvae": []}, "latents"),
        ("scheduler/scheduler_config.json", {"beta_schedule": "laplace"}, "laplace"),
    ],
)
def test_an_unsupported_checkpoint_says_what_is_supported(tmp_path, file, change, reason):
    tiny(tmp_path)
    (tmp_path / file).write_text(json.dumps(json.loads((tmp_path / file).read_text()) | change))
    with pytest.raises(InputError, match=f"{reason}.*supported are unconditional"):
        undiffuse.load(tmp_path)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:At `steps")
@pytest.mark.parametrize("method", ["vsd", "meanflow"])
def test_a_diffusers_model_distils_to_a_student_that_reloads(tmp_path, method):
    tiny(tmp_path / "teacher")
    settings = {"method": method, "iterations": 3, "batch_size": 2}
    student = undiffuse.distill(tmp_path / "teacher", None, tmp_path / "student", **settings)
    assert student.config.training["skipped_batches"] == 0
    np.testing.assert_array_equal(undiffuse.load(tmp_path / "student").sample(2), student.sample(2))


def test_a_diffusers_model_is_fine_tuned_from_its_own_weights(tmp_path, rng):
    theirs, images = tiny(tmp_path / "hub").unet, rng.integers(0, 256, (20, 8, 8, 3), np.uint8)
    undiffuse.train(images, tmp_path / "tuned", init=tmp_path / "hub", iterations=3, batch_size=2)
    ours = undiffuse.load(tmp_path / "tuned", device="cpu").denoiser.network.unet
    assert 0 < (ours.conv_in.weight - theirs.conv_in.weight).abs().max() < 1e-3
