"""`Model.sample` with a reward, for every kind that takes one."""

import numpy as np
import pytest
import torch

import undiffuse
from undiffuse import InputError

from ..cases import CASES
from .test_own_sampling import WRAPPED

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def at_home(case_files, monkeypatch):
    monkeypatch.chdir(case_files)


@pytest.mark.parametrize("gradient", [True, False])
@pytest.mark.parametrize("name", WRAPPED)
def test_the_reward_sees_the_items_that_are_returned_and_raises_itself(name, gradient, model_of):
    model, seen = model_of(name), []

    def draw(sign):
        def reward(items):
            seen.append(items.detach().numpy())
            score = sign * 1e3 * items.flatten(1).mean(1)
            return score if gradient else score.numpy()

        return np.asarray(model.sample(2, steps=4, reward=reward, particles=4, **CASES[name].given))

    high, low = draw(1), draw(-1)
    assert high.mean() > low.mean()
    seen = np.concatenate(seen)
    assert seen.shape[1:] == low.shape[1:]
    nearest = np.abs(seen[:, None] - low).reshape(len(seen), 2, -1).max(2).min(0)
    assert nearest.max() < (1.01 if low.dtype.kind in "iu" else 1e-3 * np.abs(low).max())


@pytest.mark.parametrize("name", sorted(set(CASES) - set(WRAPPED)))
def test_other_kinds_refuse_a_reward(name, model_of):
    with pytest.raises(InputError, match="`reward` is for models of"):
        model_of(name).sample(2, reward=torch.sum, **CASES[name].given)


def test_a_reward_changes_the_shares_of_drawn_labels_by_its_exact_factor(blobs):
    """The clusters have 25% and 75%, so a factor of 3 for the first makes them equal."""
    model = undiffuse.load(blobs)
    items = model.sample(400, reward=lambda x: np.log(3) * (x[:, 0] < 150).numpy(), particles=16)
    assert (items[:, 0] < 150).mean() == pytest.approx(0.5, abs=0.08)


def test_a_constraint_is_kept_even_if_some_runs_fail(blobs):
    model, how = undiffuse.load(blobs), {"particles": 2, "steps": 10}
    items = model.sample(30, reward=lambda x: x[:, 0] < 150, **how)
    assert (items[:, 0] < 150).all()
    again = model.sample(30, reward=lambda x: x[:, 0] < 150, batch_size=7, **how)
    np.testing.assert_allclose(again, items, atol=0.01)
    with pytest.raises(InputError, match="ruled out every particle"):
        model.sample(1, reward=lambda x: x[:, 0] > 1e6, **how)


def test_a_constraint_on_integers_holds_for_the_rounded_values(rng):
    model = undiffuse.train(rng.poisson(3, (500, 2)), iterations=2, width=16)
    with torch.inference_mode():
        assert (model.sample(20, reward=lambda x: x[:, 0] == 4, steps=6)[:, 0] == 4).all()
        pushed = model.sample(20, reward=lambda x: 3 * x[:, 0], particles=1, steps=6)
    assert pushed[:, 0].mean() > 6


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"particles": 4}, "needs a `reward`"),
        ({"reward": "bright"}, "must be a function"),
        ({"reward": torch.sum, "solver": "ddim"}, "leave `solver` and `noise` out"),
        ({"reward": torch.sum}, "one number for each item"),
    ],
)
def test_mistakes_are_named(blobs, settings, message):
    with pytest.raises(InputError, match=message):
        undiffuse.load(blobs).sample(2, **settings)
