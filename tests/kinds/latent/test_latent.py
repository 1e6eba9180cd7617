import time

import numpy as np
import pytest
import torch

import undiffuse
from undiffuse import InputError
from undiffuse.jobs import sample
from undiffuse.jobs.train import training
from undiffuse.kinds import kind_of
from undiffuse.kinds.latent.autoencoder import Autoencoder, load_autoencoder
from undiffuse.settings import Reading, Sampling, Training

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SMALL = {"size": 16, "width": 16, "batch_size": 8}


@pytest.fixture(scope="module")
def vae(tmp_path_factory, save_autoencoder):
    folder = tmp_path_factory.mktemp("vae")
    return folder, save_autoencoder(folder).requires_grad_(False)


@pytest.fixture(scope="module")
def model(album, vae):
    return undiffuse.train(album, autoencoder=vae[0], iterations=300, perceptual=True, **SMALL)


@pytest.fixture(scope="module")
def pictures(model, album):
    return np.array(kind_of(model).read(model, album, Reading()).items.arrays)


def test_the_codec_standardises_the_latents_that_diffusers_gives(model, vae, pictures):
    latents = vae[1].encode(torch.tensor(pictures).movedim(-1, 1) / 127.5 - 1).latent_dist.mean
    encoded = model.codec.encode(pictures)
    centred = latents - latents.mean((0, 2, 3), keepdim=True)
    torch.testing.assert_close(encoded, centred / centred.std(), atol=0.1, rtol=0.05)
    expected = (127.5 * (vae[1].decode(latents).sample + 1)).clamp(0, 255).movedim(1, -1)
    assert np.abs(model.codec.decode(encoded) - expected.numpy()).max() < 0.6


def test_sampled_latents_are_those_of_their_class(model, pictures):
    blue, red = model.codec.encode(pictures).unflatten(0, (2, 12)).mean(1)
    for label, own, other in [("red", red, blue), ("blue", blue, red)]:
        latents = sample.generation(model, Sampling(n=16, label=label)).all_encoded().mean(0)
        assert (latents - own).norm() < 0.6 * (latents - other).norm()


def test_encoding_is_done_once_shown_and_not_timed(album, vae, monkeypatch):
    encoded, counts, encode, now = [], [], Autoencoder.encode, time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: now() + 1000 * len(encoded))
    monkeypatch.setattr(Autoencoder, "encode", lambda *how: encoded.append(1) or encode(*how))
    settings = Training(autoencoder=vae[0], minutes=1, size=12, width=16)
    for _ in range(2):
        run = training(album, None, settings, track=lambda parts, n: counts.append(n) or parts)
        assert len(encoded) == 1 and run.state.budget.elapsed < 500 and counts[-1] == 24


def test_latents_are_not_patched_again_and_keep_their_solver_for_few_steps(model):
    assert model.config.network["patch"] == 1
    few = model.sample(2, steps=3)
    assert (few == model.sample(2, steps=3, solver="ancestral")).all()
    assert (few != model.sample(2, steps=3, solver="unipc")).any()


def test_noise_has_the_latents_shape(model, rng):
    noise = rng.normal(size=(2, 2, 4, 4))
    samples = model.sample(noise=noise, steps=3)
    assert samples.shape == (2, 16, 16, 3) and samples.dtype == np.uint8
    assert (samples == model.sample(noise=noise, steps=3, seed=5)).all()
    with pytest.raises(InputError, match=r"latents of shape \(2, 4, 4\)"):
        model.sample(noise=samples)


def test_filling_keeps_what_is_known_and_ignores_what_is_hidden(model, pictures):
    mask = np.zeros((16, 16), bool)
    mask[5:11, 3:9] = True
    filled = model.fill(pictures[:2], mask, steps=4)
    assert (filled[:, ~mask] == pictures[:2, ~mask]).all()
    assert (filled[:, mask] != pictures[:2, mask]).mean() > 0.9
    assert (model.fill(pictures[:2] * ~mask[..., None], mask, steps=4) == filled).all()


def test_distilling_and_evaluating_work_and_a_likelihood_says_why_not(model, album, monkeypatch):
    monkeypatch.setattr("undiffuse.kinds.latent.kind.gallery.dino", undiffuse.report.general.curves)
    with monkeypatch.context() as patch:
        patch.delattr(Autoencoder, "decode")  # Distilling stays among the latents.
        student = undiffuse.distill(model, album, iterations=2, batch_size=4)
    assert student.sample(2).shape == (2, 16, 16, 3)
    assert undiffuse.evaluate(model, album, n=8, steps=2)["is_training_data"]
    with pytest.raises(InputError, match="latents give no density"):
        model.likelihood(album)


def test_a_wrong_autoencoder_or_size_is_named(album, vae, tmp_path, save_autoencoder):
    with pytest.raises(InputError, match="multiples of 4"):
        undiffuse.train(album, autoencoder=vae[0], size=18, iterations=1)
    with pytest.raises(InputError, match="cannot be loaded"):
        undiffuse.train(album, autoencoder=tmp_path, iterations=1)
    save_autoencoder(tmp_path)
    model = undiffuse.train(album, autoencoder=tmp_path, iterations=1, **SMALL)
    save_autoencoder(tmp_path, seed=1)
    load_autoencoder.cache_clear()
    with pytest.raises(InputError, match="other weights"):
        model.sample(1, steps=1)
