"""One suite for every registered kind. A new kind is tested by getting a case in `CASES`."""

import runpy
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pytest

import undiffuse
from undiffuse import InputError
from undiffuse.jobs.train import training
from undiffuse.kinds import KINDS
from undiffuse.kinds.base import ABILITIES
from undiffuse.settings import Training

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TINY = {"iterations": 4, "batch_size": 8, "width": 4, "precision": "float32"}
FEW = {"steps": 2}
RNG = np.random.default_rng(0)
SIGNALS = RNG.normal(size=(40, 8)).cumsum(1).round(2)
PICTURES = RNG.integers(0, 256, (12, 8, 8, 3), np.uint8)
THETA = RNG.random((60, 2)).round(2)
OBSERVED = RNG.normal(THETA, 0.2).round(2)
TABLE = pd.DataFrame({"price": SIGNALS[:, 3], "kind": RNG.choice([*"abc"], 40)})
DAYS = pd.date_range("2021-01-04", periods=40).strftime("%Y-%m-%d")
SERIES = pd.DataFrame({"day": DAYS, "a": SIGNALS[:, 3], "b": SIGNALS[:, 4]})


@dataclass
class Case:
    """Data of one kind, the settings that train on it, and what a call to sample must be given."""

    data: Any
    settings: dict = field(default_factory=dict)
    given: dict = field(default_factory=dict)
    shape: tuple | None = None  # Of two samples, if it is not that of two items.

    @property
    def paired(self):
        return {name: v for name, v in self.settings.items() if name == "condition"}


FLAT = {"channel_axis": "none"}
CASES = {
    "array": Case(SIGNALS, FLAT),
    "photo": Case(PICTURES, {"perceptual": True}),
    "posterior": Case(THETA, {"condition": OBSERVED}, {"condition": OBSERVED[:2]}),
    "noisy": Case(SIGNALS, FLAT | {"noise_std": 0.3}),
    "table": Case(TABLE),
    "series": Case(SERIES, {"time": "day", "horizon": 2, "context": 6}, shape=(4, 4)),
    "latent": Case(PICTURES, {"autoencoder": "autoencoder"}),
    "upscaling": Case(PICTURES, {"upscale": 2, "crop": 4}, {"condition": PICTURES[:2, :4, :4]}),
    "downscaling": Case(
        SIGNALS,
        FLAT | {"condition": SIGNALS[:, None, ::2], "crop": 4},
        {"condition": SIGNALS[:2, None, ::2]},
    ),
    "pipeline": Case(PICTURES.repeat(4, 1).repeat(4, 2)),
}
TRAINED = [name for name in KINDS if name != "pipeline"]
every_kind = pytest.mark.parametrize("name", KINDS)


@pytest.fixture(scope="module")
def home(tmp_path_factory, save_autoencoder):
    folder = tmp_path_factory.mktemp("kinds")
    save_autoencoder(folder / "autoencoder")
    builders = runpy.run_path(str(Path(__file__).parents[1] / "pretrained/conftest.py"))["BUILDERS"]
    builders["ldm"]().save_pretrained(folder / "pipeline")
    return folder


@pytest.fixture(scope="module")
def model_of(home):
    @cache
    def trained(name):
        if name == "pipeline":
            return undiffuse.load(home / name)
        return undiffuse.train(CASES[name].data, **CASES[name].settings, **TINY)

    return trained


@pytest.fixture(autouse=True)
def at_home(home, monkeypatch):
    monkeypatch.chdir(home)


def sample(model, name, **settings):
    return model.sample(2, **FEW | CASES[name].given | settings)


def same(first, second):
    if isinstance(first, pd.DataFrame):
        return first.equals(second)
    return np.array_equal(first, second)


def is_whole(result):
    return len(result) > 0 and not np.any(pd.isna(np.asarray(result)))


@every_kind
def test_its_data_is_claimed_and_samples_have_the_form_of_the_data(name, model_of):
    case, samples = CASES[name], sample(model_of(name), name)
    assert model_of(name).info()["kind"] == name
    assert (type(samples), samples.shape) == (type(case.data), case.shape or case.data[:2].shape)
    assert getattr(samples, "dtype", None) == getattr(case.data, "dtype", None)
    assert is_whole(samples)


@every_kind
def test_the_seed_decides_the_samples_and_the_batch_size_does_not(name, model_of):
    model = model_of(name)
    first = sample(model, name, seed=1)
    assert same(first, sample(model, name, seed=1))
    assert not same(first, sample(model, name, seed=2))
    singly = sample(model, name, seed=1, batch_size=1)
    if isinstance(first, pd.DataFrame):
        pd.testing.assert_frame_equal(singly, first, atol=0.011)
    else:
        np.testing.assert_allclose(singly, first, atol=1 if first.dtype == np.uint8 else 0.011)


@every_kind
def test_a_saved_model_loads_and_samples_the_same(name, model_of, tmp_path):
    model_of(name).save(tmp_path)
    assert same(sample(undiffuse.load(tmp_path), name), sample(model_of(name), name))


@pytest.mark.parametrize("name", TRAINED)
def test_an_interrupted_run_resumes_to_the_same_model(name, model_of, tmp_path):
    case = CASES[name]
    settings = case.settings | TINY | {"checkpoint_seconds": 1e-9}
    steps = iter(training(case.data, tmp_path, Training(**settings)))
    next(step for step in steps if step.iteration == 2)
    steps.close()
    resumed = undiffuse.train(case.data, tmp_path, resume=True, **settings)
    assert resumed.digest() == model_of(name).digest()
    assert same(sample(resumed, name), sample(model_of(name), name))


def filled(model, case, folder):
    if isinstance(case.data, pd.DataFrame):
        gaps = np.zeros(case.data.shape, bool)
        gaps[-3, -1] = True
        result = model.fill(case.data.mask(gaps), **FEW)
        assert result.iloc[:-3].equals(case.data.iloc[:-3])
        return result
    items = case.data[:2]
    mask = np.zeros(items.shape[1:3], bool)
    mask[0] = True
    result = model.fill(items, mask, **FEW)
    assert np.array_equal(result[:, 1:], items[:, 1:])
    return result


def exported(model, case, folder):
    student = model
    if KINDS[model.config.kind].can("export"):
        student = undiffuse.distill(model, method="kd", iterations=1, **case.paired)
    return list(student.export(folder / "model.onnx"))


USES: dict[str, Callable] = {
    "score": lambda model, case, _: model.likelihood(case.data[:2], **FEW).log_density,
    "denoise": lambda model, case, _: model.denoise(case.data[:2], noise_std=0.5),
    "fill": filled,
    "forecast": lambda model, case, _: model.forecast(case.data, draws=2, **FEW),
    "restore": lambda model, case, _: model.restore(case.data[:2], lambda x: x / 2, 0.5, **FEW),
    "encode": lambda model, case, _: model.encode(case.data[:2], **FEW),
    "film": lambda model, case, _: model.frames(2, **FEW | case.given),
    "export": exported,
}


@every_kind
@pytest.mark.parametrize("ability", ABILITIES)
def test_an_ability_works_or_is_refused(name, ability, model_of, tmp_path, monkeypatch):
    monkeypatch.setattr("torch.onnx.export", lambda module, f, **options: f.touch())
    kind, arguments = KINDS[name], (model_of(name), CASES[name], tmp_path)
    if kind.can(ability):
        assert is_whole(USES[ability](*arguments))
    else:
        with pytest.raises(InputError, match=f"This one is of {kind.subject}"):
            USES[ability](*arguments)
