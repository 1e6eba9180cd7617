"""A model of many whole images starts its samples from a mixture."""

import copy

import numpy as np
import pytest
import torch
from torch.nn.functional import conv2d, silu

import undiffuse
from undiffuse import InputError
from undiffuse.core import Level
from undiffuse.jobs.sample import generation
from undiffuse.jobs.train import training
from undiffuse.kinds.array.pictures import below_mixture
from undiffuse.recipes.edm import RECIPE
from undiffuse.sampling import grid
from undiffuse.settings import Sampling, Training


def halves(count):
    """Return images whose left half is bright for a fifth of them, and the right for the rest."""
    rng = np.random.default_rng(0)
    left = rng.random(count) < 0.2
    bright = (np.arange(24) < 12) == left[:, None, None]
    return rng.normal(60 + 120 * bright, 8, (count, 24, 24)).astype(np.uint8), left


def contrast(images):
    return images[:, :, :12].mean((1, 2)) - images[:, :, 12:].mean((1, 2))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Return a model whose network has learned next to nothing, as read from its folder."""
    (images, left), folder = halves(2400), tmp_path_factory.mktemp("halves")
    with pytest.warns(UserWarning, match="untrained"):
        undiffuse.train(images, folder, labels=left * 1, iterations=1, width=16, device="cpu")
    return undiffuse.load(folder, device="cpu")


def test_the_mixture_alone_gives_the_modes_and_their_shares(model):
    found, gaussian = (contrast(model.sample(300, steps=2, start=s)) for s in (None, "gaussian"))
    assert np.abs(found).min() > 40 > np.abs(gaussian).min()
    assert (found > 0).mean() == pytest.approx(0.2, abs=0.06)
    assert (contrast(model.sample(20, steps=2, label=1)) > 0).mean() > 0.9


def test_a_sample_does_not_depend_on_its_batch(model):
    together, apart = (model.sample(3, steps=2, batch_size=n).astype(int) for n in (3, 1))
    assert np.abs(together - apart).max() <= 1


def test_stated_noise_levels_or_originals_start_from_the_top(model):
    def top(**settings):
        return float(generation(model, Sampling(**settings)).plan.levels[0].ratio)

    noise, ratio = np.zeros((1, 24, 24), np.float32), float(model.attachments["mixture"]["ratio"])
    for settings in {}, {"solver": "heun"}, {"noise": noise, "start": "mixture"}:
        assert top(**settings) == pytest.approx(ratio)
    whole = {"noise": noise}, {"grid": "karras"}, {"wrap": lambda inner: inner}
    for settings in (*whole, {"from_": halves(1)[0], "strength": 1}):
        assert top(**settings) == pytest.approx(model.config.sampler.span[1])
    steps = [generation(model, Sampling(start=s)).plan.solvers for s in (None, "gaussian")]
    assert [*map(len, steps)] == [12, 18]
    with pytest.raises(InputError, match="`grid` decides where sampling starts"):
        top(start="mixture", grid="karras")


def test_early_weights_guide_only_below_the_mixture(model):
    early = model.denoiser.state_dict() | {"network.leave.bias": torch.ones(4)}
    guided = undiffuse.Model(model.config, model.denoiser, model.attachments | {"guide": early})
    denoiser, x = generation(guided, Sampling(guidance=2)).guided, torch.randn(1, 1, 24, 24)
    for factor in 0.5, 1, 2:
        level = Level.unit(factor * model.attachments["mixture"]["ratio"])
        assert denoiser(x, level).clean.equal(model.denoiser(x, level).clean) == (factor > 1)


def test_copies_of_an_image_do_not_become_a_component():
    images, _ = halves(2400)
    images[::80] = secret = np.random.default_rng(1).integers(0, 256, (24, 24))
    with pytest.warns(UserWarning, match="untrained"):
        model = undiffuse.train(images, iterations=1, width=16)
    centres = model.codec.decode(model.attachments["mixture"]["centres"]).astype(int)
    assert np.abs(centres - secret).mean((1, 2)).min() > 30


@pytest.mark.parametrize(("classes", "mixed"), [(2, True), (40, False)])
def test_the_recipe_skips_high_levels_only_if_there_is_a_mixture(classes, mixed):
    settings = Training(iterations=1, width=16, labels=np.arange(2400) % classes)
    run = training(halves(2400)[0], None, settings)
    assert (run.task.optimisers[1].weight_decay > 0) == mixed


def test_a_model_without_a_mixture_or_with_a_damaged_one_says_so(model, blobs):
    with pytest.raises(InputError, match="has no mixture"):
        undiffuse.load(blobs).sample(1, start="mixture")
    tensors = model.attachments["mixture"] | {"centres": torch.zeros(2, 3)}
    with pytest.raises(InputError, match="does not fit"):
        undiffuse.Model(model.config, model.denoiser, {"mixture": tensors}).sample(1)


@pytest.mark.slow
def test_a_solver_is_calibrated_from_the_mixture_and_serves_only_that_start(model, monkeypatch):
    for name, count in {"TRIALS": 2, "UPDATES": 2, "REFERENCE_CALLS": 8}.items():
        monkeypatch.setattr(f"undiffuse.jobs.calibrate.{name}", count)
    fast = undiffuse.calibrate(model, 2)
    exact = model.sample(16, steps=40, solver="deis").astype(int)
    assert np.abs(fast.sample(16, steps=2, solver="calibrated") - exact).mean() < 2
    with pytest.raises(InputError, match="No solver is calibrated"):
        fast.sample(1, steps=2, solver="calibrated", start="gaussian")


@pytest.mark.parametrize(("high", "lowest"), [(1.5, 1.5 / 27), (9.0, 7 / 9**1.8)])
def test_the_short_grid_is_karrass_down_to_its_lowest_level(high, lowest):
    found, expected = grid("short", 9, (0.002, high)), grid("karras", 9, (lowest, high))
    assert [float(a.ratio) for a in found] == pytest.approx([float(b.ratio) for b in expected])


def test_the_network_has_inverted_blocks(model):
    block, width = copy.deepcopy(model.denoiser.network).innermost()
    for weight in block.parameters():
        weight.normal_(std=0.1)
    x, embedding = torch.randn(2, width, 3, 3), torch.randn(2, block.modulate.affine.in_features)
    inside = block.modulate(conv2d(x, block.first.weight, padding=1), embedding)
    assert inside.shape[1] == 2 * width
    torch.testing.assert_close(block(x, embedding), x + conv2d(silu(inside), block.second.weight))


def test_training_levels_lie_below_the_usual_ones(model):
    quantiles, span = torch.tensor([0.5, 0.8413]), (1e-9, 1e9)
    usual, ours = (
        recipe.level_distribution(span, model.denoiser.prior)(quantiles).log()
        for recipe in (RECIPE, below_mixture(RECIPE, Training()))
    )
    assert [ours[0] - usual[0], ours[1] - ours[0]] == pytest.approx([-0.35, 1.1], abs=1e-3)
    assert below_mixture(RECIPE, Training(levels="log-normal")) is RECIPE
