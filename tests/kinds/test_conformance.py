"""One suite for every registered kind. A new kind is tested by getting a case in tests/cases.py."""

import copy
import runpy
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import undiffuse
from undiffuse import InputError
from undiffuse.jobs.diagnose import diagnostics
from undiffuse.jobs.train import training
from undiffuse.kinds import ABILITIES, KINDS
from undiffuse.settings import Diagnosing, Training

from ..cases import CASES, TINY

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
FEW = {"steps": 2}
TRAINED = [name for name in KINDS if "train" in KINDS[name].abilities]
every_kind = pytest.mark.parametrize("name", KINDS)


@pytest.fixture(autouse=True)
def at_home(case_files, monkeypatch):
    monkeypatch.chdir(case_files)


def sample(model, name, **settings):
    return model.sample(2, **FEW | CASES[name].given | settings)


def same(first, second):
    if isinstance(first, pd.DataFrame):
        return first.equals(second)
    return np.array_equal(first, second)


def close(first, second):
    """Whether two results agree to within the data's own rounding."""
    if isinstance(first, pd.DataFrame):
        numbers = first.select_dtypes("number").columns
        others = first.drop(columns=numbers).equals(second.drop(columns=numbers))
        return others and close(first[numbers].to_numpy(float), second[numbers].to_numpy(float))
    return np.allclose(first, second.astype(float), atol=1 if first.dtype == np.uint8 else 0.011)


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
    assert close(first, sample(model, name, seed=1, batch_size=1))


@every_kind
def test_a_callback_follows_sampling_once_from_start_to_end(name, model_of):
    seen = []
    samples = sample(model_of(name), name, batch_size=1, callback=seen.append)
    shares = [progress.share for progress in seen]
    assert shares == sorted(set(shares)) and 0 < shares[0] < shares[-1] == 1
    assert same(samples, sample(model_of(name), name, batch_size=1))


@every_kind
def test_its_repr_is_one_line_that_names_the_items_and_the_network(name, model_of):
    model = model_of(name)
    assert repr(model).startswith(f"<undiffuse.Model: {model.codec}; ")
    assert f"; {model.info()['network']} of " in repr(model) and "\n" not in repr(model)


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
    if "export" in KINDS[model.config.kind].abilities:
        student = undiffuse.distill(model, method="kd", iterations=1, **case.paired)
    return list(student.export(folder / "model.onnx"))


def tuned(model, case, folder):
    again = undiffuse.train(case.data, init=model, iterations=1, batch_size=8, **case.paired)
    assert (again.config.kind, again.parameters) == (model.config.kind, model.parameters)
    assert again.digest() != model.digest()
    return again.sample(2, **FEW | case.given)


def evaluated(model, case, folder):
    report = undiffuse.evaluate(model, case.data, folder / "r.html", n=8, **FEW | case.paired)
    assert (folder / "r.html").exists()
    return [report["sharing"]]


def guided(model, case, folder):
    """Guidance leads away from no condition, or else from the same model with other weights."""
    given = FEW | case.given
    if model.config.kind == "pipeline":
        builders = runpy.run_path(str(Path(__file__).parents[1] / "pretrained/conftest.py"))
        builders["BUILDERS"]["sd1"]().save_pretrained(folder)
        model, given = undiffuse.load(folder), FEW | {"prompt": "a heron"}
    other = copy.deepcopy(model.denoiser)
    for weight in other.parameters():
        weight += 0.1
    guide = {} if len(given) > 1 else {"guide": undiffuse.Model(model.config, other)}
    samples = model.sample(2, guidance=9, **guide, **given)
    assert not same(samples, model.sample(2, guidance=1, **given))
    return samples


def calibrated(model, case, folder):
    fitted = undiffuse.calibrate(model, 2, minutes=1e-4, **case.paired)
    return fitted.sample(2, solver="calibrated", **FEW | case.given)


def distilled(model, case, folder):
    student = undiffuse.distill(model, iterations=1, batch_size=8, **case.paired)
    return student.sample(2, steps=1, **case.given)


USES: dict[str, Callable] = {
    "train": tuned,
    "evaluate": evaluated,
    "guidance": guided,
    "calibrate": calibrated,
    "distill": distilled,
    "verify": lambda model, case, _: [*next(diagnostics(model, case.data, Diagnosing())).values()],
    "likelihood": lambda model, case, _: model.likelihood(case.data[:2], **FEW).log_density,
    "denoise": lambda model, case, _: model.denoise(case.data[:2], noise_std=0.5),
    "fill": filled,
    "forecast": lambda model, case, _: model.forecast(case.data, draws=2, **FEW),
    "restore": lambda model, case, _: model.restore(case.data[:2], lambda x: x / 2, 0.5, **FEW),
    "encode": lambda model, case, _: model.encode(case.data[:2], **FEW),
    "frames": lambda model, case, _: model.frames(2, **FEW | case.given),
    "export": exported,
}


@every_kind
@pytest.mark.parametrize("ability", ABILITIES)
@pytest.mark.usefixtures("blank_charts")
def test_an_ability_works_or_is_refused(name, ability, model_of, tmp_path, monkeypatch):
    monkeypatch.setattr("torch.onnx.export", lambda module, f, **options: f.touch())
    kind, arguments = KINDS[name], (model_of(name), CASES[name], tmp_path)
    if ability in kind.abilities:
        assert is_whole(USES[ability](*arguments))
    else:
        with pytest.raises(InputError, match=f"This one is of {kind.subject}"):
            USES[ability](*arguments)


def test_the_documented_table_is_that_of_the_declared_abilities():
    tool = runpy.run_path(str(Path(__file__).parents[2] / "tools/abilities.py"))
    assert tool["section"]() in tool["PAGE"].read_text("utf-8"), "Run `make stubs`."
