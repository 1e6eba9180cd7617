import time

import numpy as np
import pytest
import torch
from diffusers import AutoencoderTiny

import undiffuse
from undiffuse import InputError
from undiffuse.backbones.sizing import Allowance
from undiffuse.jobs import sample
from undiffuse.jobs.train import training
from undiffuse.kinds import kind_of
from undiffuse.kinds.latent.autoencoder import Autoencoder, load_autoencoder, to_pixels
from undiffuse.kinds.latent.filling import blend
from undiffuse.kinds.photo import preparing
from undiffuse.parts.batches.augmentation import Reframing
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


def test_encoding_is_done_once_and_counts_towards_the_minutes(album, vae, monkeypatch):
    encoded, counts, encode, now = [], [], Autoencoder.encode, time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: now() + 1000 * len(encoded))
    monkeypatch.setattr(Autoencoder, "encode", lambda *how: encoded.append(1) or encode(*how))

    def run(minutes, size):
        settings = Training(autoencoder=vae[0], minutes=minutes, size=size, width=16, augment=False)
        return training(album, None, settings, track=lambda parts, n: counts.append(n) or parts)

    first = run(100, 12).state.budget
    assert first.elapsed > 1000 and first.seconds <= 6000 and first.progress(0) < 0.01
    assert run(100, 12).state.budget.elapsed < 500 and len(encoded) == 1 and counts[-1] == 24
    short = run(10, 20)  # Encoding takes all of its time.
    assert short.state.budget.seconds > 1200 and "longer than asked" in short.notices[-1]


def test_a_batch_holds_the_latents_of_the_views_that_the_network_is_told_of(album, vae, pictures):
    settings = Training(
        autoencoder=vae[0], minutes=10, perceptual=True, **SMALL | {"batch_size": 20}
    )
    task = training(album, None, settings).task
    clean, condition, _ = task.batches(0)
    transforms, codec = condition.transform.values, task.config.codec
    assert 0 < transforms[:, 0].mean() < 1 and 0 < (transforms[:, 1] > 0).float().mean() < 1
    for latents, transform, label in zip(clean, transforms, condition.labels(clean), strict=True):
        views = Reframing().apply(to_pixels(pictures), transform.expand(24, -1)).clamp(-1, 1)
        errors = (codec.scaled(codec.network.encode(views)) - latents).flatten(1).norm(dim=1)
        assert errors.min() < 1e-3 and label in (-1, errors.argmin() // 12)


def test_a_short_run_prepares_some_photographs_of_each_class_and_resumes_on_those(
    album, vae, tmp_path, monkeypatch
):
    monkeypatch.setattr(preparing, "FEWEST_PREPARED", 1)
    monkeypatch.setattr(Allowance, "passes", lambda *_: 0)
    settings = SMALL | {"autoencoder": vae[0], "minutes": 5, "checkpoint_seconds": 1e-9}
    run = training(album, tmp_path, Training(**settings, perceptual=True))
    assert run.task.config.classes == {"blue": 1, "red": 1} and "4 of the 24" in run.notices[0]
    steps = iter(run)
    next(steps)
    steps.close()
    monkeypatch.setattr(Allowance, "passes", lambda *_: 1000)
    resumed = training(album, tmp_path, Training(**settings, perceptual=True, resume=True))
    assert resumed.task.batches(3)[0].equal(run.task.batches(3)[0])
    tuning = Training(init=tmp_path, iterations=1, resume=True)
    assert sum(training(album, tmp_path / "new", tuning).task.config.classes.values()) == 22


def test_an_autoencoder_tiny_is_called_as_diffusers_calls_it(album, tmp_path, pictures):
    widths = {f"{half}_block_out_channels": [8, 8] for half in ("encoder", "decoder")}
    tiny = AutoencoderTiny(**widths, num_encoder_blocks=[1, 1], num_decoder_blocks=[1, 1])
    tiny.requires_grad_(False).save_pretrained(tmp_path)
    codec = undiffuse.train(album, autoencoder=tmp_path, iterations=1, **SMALL).codec
    expected = (127.5 * (tiny(to_pixels(pictures)).sample + 1)).clamp(0, 255).movedim(1, -1)
    assert codec.latents == (4, 8, 8)
    assert np.abs(codec.decode(codec.encode(pictures)) - expected.numpy()).max() < 1.5


def test_a_fill_loses_the_autoencoders_error_at_its_edge():
    truth = np.broadcast_to(np.arange(40, 200, 4, dtype=np.uint8), (1, 3, 37, 40))
    gaps = np.zeros(truth.shape, bool)
    gaps[..., 9:25, 11:30] = True
    error = np.arange(37, dtype=np.uint8)[:, None] // 2 + 10
    blended = blend(truth * ~gaps, truth + error, gaps)
    assert (blended[~gaps] == truth[~gaps]).all()
    assert np.abs(blended.astype(int) - truth).max() <= 3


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
