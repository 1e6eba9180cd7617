"""`Scheduler` in diffusers' own pipelines."""

import copy

import diffusers
import numpy as np
import pytest
import torch
from diffusers.models.autoencoders.vae import DiagonalGaussianDistribution
from PIL import Image

import undiffuse
from undiffuse import InputError
from undiffuse.diffusers import Scheduler
from undiffuse.jobs import calibrate
from undiffuse.pretrained import hub

CIFAR = "google/ddpm-cifar10-32"


@pytest.fixture
def brief(monkeypatch):
    """Calibrations take few trajectories of few calls, and are hardly tuned."""
    for name, value in {
        "REFERENCE_CALLS": 8,
        "TRIALS": 1,
        "UPDATES": 1,
        "RIVALS": ["ddim"],
    }.items():
        monkeypatch.setattr(calibrate, name, value)
    return lambda model, **settings: undiffuse.calibrate(
        model, 3, minutes=0.01, shortcuts=False, **settings
    )


def using(pipeline, scheduler):
    pipeline = copy.copy(pipeline)
    pipeline.scheduler = scheduler
    return pipeline


def told(name):
    return {"dit": {"label": 1}, "ldm": {}}.get(name, {"prompt": "a cat"})


@pytest.mark.parametrize(
    ("name", "solver"),
    [
        ("sd1", "unipc"),
        ("sd2-zero-snr", "deis"),
        ("xl-trailing", "dpm++3m"),
        ("sd3", "dpm++2m"),
        ("flux-dev", "unipc"),
        ("dit", "deis"),
        ("ldm", None),
    ],
)
def test_a_multistep_solver_gives_our_samples(published, theirs, name, solver):
    folder, pipeline = published(name)
    model = undiffuse.load(folder)
    noise = torch.randn(2, model.codec.latents[0], 8, 8)
    expected = model.sample(noise=noise, solver=solver, steps=5, size=32, **told(name))
    pipeline = using(pipeline, Scheduler(folder, solver))
    for _ in range(2):  # Nothing of one run is left for the next.
        assert np.abs(255 * theirs(pipeline, noise, num_inference_steps=5) - expected).max() < 0.55


@pytest.mark.slow
@pytest.mark.parametrize("name", ["xl", "flux-dev", "dit"])
def test_a_calibrated_solver_gives_our_samples_in_as_many_calls(published, theirs, brief, name):
    folder, pipeline = published(name)
    model = brief(folder, size=32, prompts=None if name == "dit" else ["a cat", "a dog"])
    noise = torch.randn(2, model.codec.latents[0], 8, 8)
    expected = model.sample(noise=noise, solver="calibrated", steps=3, size=32, **told(name))
    pipeline = using(pipeline, Scheduler(model, "calibrated"))
    assert np.abs(255 * theirs(pipeline, noise, num_inference_steps=3) - expected).max() < 0.55
    assert len(pipeline.scheduler.timesteps) == 3
    with pytest.raises(InputError, match="No solver is calibrated for 4"):
        theirs(pipeline, noise, num_inference_steps=4)
    if name != "dit":
        with pytest.raises(InputError, match="calibrated for latents of shape"):
            theirs(pipeline, noise.repeat(1, 1, 1, 2), num_inference_steps=3)


def test_an_editing_pipeline_starts_part_of_the_way(published, rng, monkeypatch):
    folder, pipeline = published("sd1")
    picture, noise = rng.integers(0, 256, (32, 32, 3), np.uint8), torch.randn(1, 4, 8, 8)
    editor = diffusers.StableDiffusionImg2ImgPipeline.from_pipe(pipeline)
    monkeypatch.setattr(f"{type(editor).__module__}.randn_tensor", lambda *_, **__: noise)
    monkeypatch.setattr(DiagonalGaussianDistribution, "sample", lambda self, *_, **__: self.mean)
    editor.scheduler = Scheduler(folder, "unipc")
    found = editor("a cat", Image.fromarray(picture), 0.5, 8, output_type="np").images
    settings = {"prompt": "a cat", "strength": 0.5, "steps": 8, "solver": "unipc", "noise": noise}
    assert (
        np.abs(255 * found - undiffuse.load(folder).sample(from_=picture, **settings)).max() < 0.55
    )


@pytest.mark.slow
def test_the_real_cifar_pipeline():
    model = undiffuse.load(CIFAR)
    unet = diffusers.UNet2DModel.from_pretrained(hub.configs(CIFAR))
    noise = torch.randn(1, 3, 32, 32, generator=torch.Generator().manual_seed(3)).movedim(1, -1)
    pipeline = diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler())
    pipeline.scheduler, seed = Scheduler(model, "unipc"), torch.Generator().manual_seed(3)
    found = pipeline(generator=seed, num_inference_steps=3, output_type="np").images
    assert np.abs(255 * found - model.sample(noise=noise, solver="unipc", steps=3)).max() < 0.55
    assert len(pipeline.scheduler.timesteps) == 3


def test_a_solver_with_a_fitted_jump_takes_one_more_call(published, theirs, brief):
    folder, pipeline = published("ldm")
    model, noise = brief(folder, jump=True), torch.randn(2, 3, 8, 8)
    pipeline = using(pipeline, Scheduler(model, "calibrated"))
    expected = model.sample(noise=noise, solver="calibrated", steps=3)
    assert np.abs(255 * theirs(pipeline, noise, num_inference_steps=3) - expected).max() < 0.55
    assert len(pipeline.scheduler.timesteps) == 4


def test_fresh_noise_comes_from_the_pipelines_generator(published, theirs):
    folder, pipeline = published("xl")
    scheduler = diffusers.EulerAncestralDiscreteScheduler.from_config(pipeline.scheduler.config)
    noise = torch.randn(2, 4, 8, 8)
    expected, found = (
        theirs(using(pipeline, each), noise, num_inference_steps=4, generator=torch.manual_seed(5))
        for each in (scheduler, Scheduler(folder, "ancestral"))
    )
    assert np.abs(found - expected).max() < 1e-4


def test_what_no_pipeline_can_run_is_refused(published, blobs):
    with pytest.raises(InputError, match="once a step"):
        Scheduler(published("ldm")[0], "heun")
    with pytest.raises(InputError, match="not at 7"):
        Scheduler(published("ldm")[0], guidance=7)
    with pytest.raises(InputError, match="needs a diffusers checkpoint"):
        Scheduler(blobs)
