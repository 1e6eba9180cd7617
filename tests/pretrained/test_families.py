"""Each family beside its diffusers pipeline."""

import inspect

import numpy as np
import pytest
import torch
from diffusers import AutoencoderKL, DDIMScheduler, StableDiffusionPipeline
from skimage import data
from torch.testing import assert_close

import undiffuse
from undiffuse.jobs.sample import generation
from undiffuse.settings import Sampling

TEXT = ["sd1", "sd1-dpm", "sd2-v", "sd2-zero-snr", "xl", "xl-zero-snr", "xl-trailing"]
TEXT += ["sd3", "sd3.5"]
FAMILIES = ["sd1", "xl", "sd3.5", "flux-dev", "dit", "ldm"]
PROMPTS = ["a red fox", "two boats at sea"]


def noise_for(model, height=8, width=8):
    return torch.randn(2, model.codec.latents[0], height, width)


def ours(model, **settings):
    """Before they are rounded to 8 bits."""
    samples = generation(model, Sampling(**settings))
    pictures = samples.family.decode(samples.encoded(range(2))).cpu()
    return (pictures.movedim(1, -1).numpy() + 1) / 2


@pytest.mark.parametrize("name", TEXT)
@pytest.mark.parametrize(
    ("guidance", "negative"),
    [(3, "fog"), *(pytest.param(weight, None, marks=pytest.mark.slow) for weight in (0, None))],
)
def test_models_of_text_equal_their_pipelines(published, theirs, name, guidance, negative):
    folder, pipeline = published(name)
    model = undiffuse.load(folder)
    noise, options = (
        noise_for(model, 8, 12),
        {} if guidance is None else {"guidance_scale": guidance},
    )
    options |= {"negative_prompt": negative} if negative else {}
    expected = theirs(pipeline, noise, PROMPTS, num_inference_steps=4, **options)
    settings = {"guidance": guidance, "negative_prompt": negative, "size": "32x48"}
    found = ours(model, noise=noise, prompt=PROMPTS, steps=4, **settings)
    assert_close(found, expected, atol=1e-4, rtol=0)
    other = ours(model, noise=noise, prompt=PROMPTS[::-1], steps=4, **settings)
    assert np.abs(other - expected).max() > 1e-3


@pytest.mark.parametrize(
    ("name", "settings", "options"),
    [
        ("flux-dev", {}, {}),
        ("flux-dev", {"guidance": 1, "solver": "euler"}, {"guidance_scale": 1}),
        ("flux-schnell", {}, {}),
        (
            "flux-schnell",
            {"guidance": 3, "negative_prompt": "fog"},
            {"true_cfg_scale": 3, "negative_prompt": "fog"},
        ),
    ],
)
def test_flux_equals_its_pipeline(published, theirs, name, settings, options):
    folder, pipeline = published(name)
    model = undiffuse.load(folder)
    noise = noise_for(model, 8, 12)
    expected = theirs(pipeline, noise, PROMPTS, num_inference_steps=3, **options)
    found = ours(model, noise=noise, prompt=PROMPTS, steps=3, size=(32, 48), **settings)
    assert_close(found, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "settings", "options"),
    [
        ("dit", {"label": "Goldfish"}, {"label": 1}),
        ("dit", {"label": 517, "guidance": 1}, {"label": 517, "guidance_scale": 1}),
        ("ldm", {}, {}),
    ],
)
def test_models_without_text_equal_their_pipelines(published, theirs, name, settings, options):
    folder, pipeline = published(name)
    model = undiffuse.load(folder)
    noise = noise_for(model)
    expected = theirs(pipeline, noise, num_inference_steps=5, **options)
    assert_close(ours(model, noise=noise, steps=5, **settings), expected, atol=1e-4, rtol=0)
    rounded = model.sample(noise=noise, steps=5, **settings)
    assert rounded.dtype == np.uint8 and np.abs(rounded - 255 * expected).max() < 0.53


def test_another_solver_keeps_the_checkpoints_levels(published, theirs):
    folder, pipeline = published("sd1-pndm")
    model = undiffuse.load(folder)
    scheduler = DDIMScheduler.from_config(pipeline.scheduler.config, clip_sample=False)
    ddim = StableDiffusionPipeline.from_pipe(pipeline, scheduler=scheduler)
    noise = noise_for(model)
    found = ours(model, noise=noise, prompt="a cat", steps=5, solver="ddim")
    assert_close(found, theirs(ddim, noise, num_inference_steps=5), atol=1e-4, rtol=0)


def test_a_stated_grid_may_start_at_pure_noise(published, theirs):
    folder, pipeline = published("sd3")
    model, sigmas = undiffuse.load(folder), [1.0, 0.5, 0.2]
    noise = noise_for(model)
    found = ours(model, noise=noise, prompt="a cat", grid="inf,3,0.75")  # Its shift is 3.
    assert_close(found, theirs(pipeline, noise, sigmas=sigmas), atol=1e-4, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sd3", "sd2-zero-snr"])
def test_solvers_of_higher_order_converge_from_pure_noise(published, name):
    """A random network is rough in its time step, so that is taken from it."""
    model = undiffuse.load(published(name)[0])
    network = model.codec.family.network
    clock = network.time_proj if name != "sd3" else network.time_text_embed.time_proj
    clock.register_forward_pre_hook(lambda _, inputs: inputs[0] / 1000)
    settings = {"noise": noise_for(model), "prompt": "a cat", "guidance": 1}

    def end(solver, steps):
        return generation(model, Sampling(solver=solver, steps=steps, **settings)).encoded(range(2))

    exact = end("ddim", 200)
    errors = {name: (end(name, 20) - exact).std() for name in ("ddim", "dpm++2m", "unipc", "deis")}
    assert max(errors.values()) < 0.1 * exact.std() and min(errors.values()) < errors["ddim"]


@pytest.mark.parametrize("name", FAMILIES)
def test_the_defaults_are_the_pipelines(published, name):
    folder, pipeline = published(name)
    info, call = undiffuse.load(folder).info(), inspect.signature(pipeline.__call__).parameters
    assert info["sampler"]["steps"] == call["num_inference_steps"].default
    assert info["sampler"]["guidance"] == getattr(call.get("guidance_scale"), "default", 1)
    side = 4 * getattr(pipeline, "default_sample_size", 8)
    network = getattr(pipeline, "unet", None) or pipeline.transformer
    assert info["shape"] == [side, side, 3] and info["family"] == type(pipeline).__name__
    assert info["parameters"] == sum(map(torch.numel, network.parameters()))


def test_bfloat16_loads_the_weights_so_and_changes_no_later_call(published):
    model = undiffuse.load(published("xl")[0])
    settings = {"prompt": "a cat", "steps": 3, "n": 2}
    exact, lowered = ours(model, **settings), generation(model, Sampling(precision="bfloat16"))
    assert lowered.family.network.dtype == torch.bfloat16
    assert 1e-4 < np.abs(ours(model, precision="bfloat16", **settings) - exact).mean() < 0.02
    assert (ours(model, **settings) == exact).all()


@pytest.mark.slow
def test_a_photograph_survives_the_real_autoencoder(published, tmp_path):
    vae = AutoencoderKL.from_pretrained("stabilityai/sd-vae-ft-mse")
    StableDiffusionPipeline(**published("sd1")[1].components | {"vae": vae}).save_pretrained(
        tmp_path
    )
    model, picture = undiffuse.load(tmp_path), data.astronaut()[None, 60:188, 160:288]
    (back,) = model.sample(from_=picture, size=128, strength=0, prompt="")
    assert 10 * np.log10(255**2 / np.mean((back - picture.astype(float)) ** 2)) > 26
    with torch.no_grad():
        latents = vae.encode(torch.tensor(picture).movedim(-1, 1) / 127.5 - 1).latent_dist.mean
    assert_close(model.codec.encode(picture), 0.18215 * latents, atol=1e-4, rtol=0)
