"""The default autoencoder, against a mock of the Hub that serves random weights."""

import huggingface_hub
import numpy as np
import pytest
import torch
from diffusers import AutoencoderTiny
from PIL import Image
from safetensors.torch import save_file

import undiffuse
from undiffuse import InputError
from undiffuse.jobs.train import training
from undiffuse.kinds import kind_for
from undiffuse.kinds.latent import choosing, taef2
from undiffuse.kinds.latent.autoencoder import load_autoencoder
from undiffuse.settings import Training

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUICK = {"iterations": 1, "width": 16, "batch_size": 2}


def photographs(folder, *shapes):
    rng = np.random.default_rng(0)
    for number, shape in enumerate(shapes):
        Image.fromarray(rng.integers(0, 256, shape, np.uint8)).save(folder / f"{number}.png")
    return folder


@pytest.fixture
def large(tmp_path):
    return photographs(tmp_path, (96, 120, 3), (110, 96, 3))


@pytest.fixture
def hub(tmp_path_factory, monkeypatch):
    """Return the files that the mock serves, by repository and name."""
    path = tmp_path_factory.mktemp("hub") / "taef2.safetensors"
    save_file({name: w.half() for name, w in taef2.TAEF2().state_dict().items()}, path)
    files = {("madebyollin/taef2", "taef2.safetensors"): path}
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *names: files[names])
    load_autoencoder.cache_clear()
    yield files
    load_autoencoder.cache_clear()


def test_without_its_pooling_taef2_is_diffusers_tiny_autoencoder():
    ours, theirs = taef2.TAEF2(), AutoencoderTiny(latent_channels=32)
    missing, unexpected = ours.load_state_dict(theirs.state_dict(), strict=False)
    pooled = {name.partition(".pool")[0].replace(".layers", "") for name in missing}
    assert pooled == {*(f"encoder.{n}" for n in (11, 12, 13)), *(f"decoder.{n}" for n in (2, 3, 4))}
    assert not unexpected
    with torch.no_grad():
        for name in missing:
            ours.get_parameter(name).zero_()
        pixels, latents = torch.rand(1, 3, 16, 24) * 2 - 1, 3 * torch.randn(1, 32, 2, 3)
        torch.testing.assert_close(ours.encode(pixels), theirs.encode(pixels).latents)
        torch.testing.assert_close(ours.decode(latents), theirs.decode(latents).sample)


def test_large_photographs_train_in_taef2s_latents_and_go_on_there(large, hub, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    undiffuse.train(large, folder, **QUICK)
    model = undiffuse.load(folder)
    assert (model.codec.autoencoder, model.codec.latents) == ("madebyollin/taef2", (32, 12, 12))
    assert model.sample(1, steps=1).shape == (1, 96, 96, 3)
    assert undiffuse.train(large, init=model, iterations=1, batch_size=2).codec == model.codec
    with pytest.raises(InputError, match="needs its `autoencoder`"):
        undiffuse.train(large, init=model, autoencoder="none", iterations=1)
    (path,) = hub.values()
    assert load_autoencoder(str(path.parent)).digest == model.codec.digest


def test_a_model_of_pixels_stays_one(large, hub):
    model = undiffuse.train(large, autoencoder="none", **QUICK)
    assert training(large, None, Training(init=model, iterations=1)).task.config.kind == "photo"


@pytest.mark.parametrize(
    ("settings", "kind"),
    [
        ({}, "latent"),
        ({"size": 96, "perceptual": False}, "latent"),
        ({"autoencoder": "none"}, "photo"),
        ({"size": 88}, "photo"),
        ({"size": 100}, "photo"),
        ({"objective": "elbo"}, "photo"),
        ({"head": "edm"}, "photo"),
        ({"clip": True}, "photo"),
        ({"network": torch.nn.Identity()}, "photo"),
        ({"crop": 32}, "array"),
        ({"noise_std": 3.0}, "noisy"),
        ({"upscale": 2}, "upscaling"),
    ],
)
def test_settings_that_are_meant_for_pixels_keep_pixels(large, settings, kind):
    assert kind_for(large, Training(**settings)).name == kind


@pytest.mark.parametrize("shapes", [[(64, 200, 3)], [(96, 120), (110, 96)]])
def test_small_or_grey_photographs_keep_pixels(tmp_path, shapes):
    assert kind_for(photographs(tmp_path, *shapes), Training()).name == "photo"


def test_enlarged_icons_are_no_photographs(tmp_path):
    assert kind_for(photographs(tmp_path, (16, 16, 4)), Training(size=96)).name == "array"


@pytest.mark.parametrize(("own", "trained"), [((109, 99), (104, 96)), ((400, 600), (128, 192))])
def test_photographs_of_one_size_keep_their_shape(tmp_path, hub, own, trained):
    run = training(photographs(tmp_path, (*own, 3), (*own, 3)), None, Training(**QUICK))
    assert run.task.config.codec.shape == (*trained, 3)
    assert "at {} x {} pixels".format(*trained) in run.notices[0]


def test_without_taef2_a_run_says_so_and_takes_the_best_that_fits(
    large, hub, monkeypatch, tmp_path_factory, save_autoencoder
):
    def begun(**settings):
        run = training(large, None, Training(width=16, batch_size=2, **settings))
        assert "did not give the autoencoder madebyollin/taef2" in run.notices[0]
        return run.task.config.kind, run.notices[0]

    hub.clear()
    second = tmp_path_factory.mktemp("second")
    monkeypatch.setattr(choosing, "SECOND_BEST", str(second))
    assert begun(minutes=5)[0] == "photo"
    save_autoencoder(second)
    kind, notice = begun(minutes=5)
    assert kind == "latent" and f"uses {second}" in notice
    kind, notice = begun(iterations=1)
    assert kind == "photo" and "is in pixels" in notice
