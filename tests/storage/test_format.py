"""Folders that each format was written to. Every later release must open them, and give the same.

A format's `calls.json` holds calls on its folders, with the results that they had when written.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import undiffuse

HERE = Path(__file__).parent
FIRST = HERE / "format-1"
EXPECTED = json.loads((FIRST / "expected.json").read_text())
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def recorded(part):
    return [
        pytest.param(path.parent, case, id=f"{path.parent.name}-{case['folder']}")
        for path in sorted(HERE.glob("format-*/calls.json"))
        for case in json.loads(path.read_text())[part]
    ]


def value(stored):
    if isinstance(stored, dict) and "array" in stored:
        return np.array(stored["array"], stored["dtype"])
    if isinstance(stored, dict) and "table" in stored:
        return pd.DataFrame(**stored["table"])
    return stored


def assert_same(result, expected):
    if isinstance(expected, pd.DataFrame):
        plain = pd.DataFrame(**json.loads(result.to_json(orient="split", index=False)))
        pd.testing.assert_frame_equal(plain, expected, atol=0.011)
    else:
        assert result.dtype == expected.dtype
        tolerance = 5e-3 if expected.dtype.kind == "f" else 1
        np.testing.assert_allclose(result.astype(float), expected, atol=tolerance)


@pytest.mark.parametrize("name", EXPECTED["samples"])
def test_a_folder_gives_the_samples_that_it_gave(name):
    case = EXPECTED["samples"][name]
    samples = undiffuse.load(FIRST / case["folder"], device="cpu").sample(3, **case["settings"])
    if name == "table":
        assert samples.pop("kind").tolist() == case["kinds"]
    np.testing.assert_allclose(np.asarray(samples, float), case["values"], atol=case["tolerance"])


@pytest.mark.parametrize(("home", "case"), recorded("calls"))
def test_a_call_gives_what_it_gave_also_after_saving_again(home, case, tmp_path, monkeypatch):
    monkeypatch.chdir(home)
    undiffuse.load(home / case["folder"]).save(tmp_path)
    settings = {name: value(each) for name, each in case["settings"].items()}
    for folder in (home / case["folder"], tmp_path):
        method = getattr(undiffuse.load(folder, device="cpu"), case["call"])
        result = method(*map(value, case["arguments"]), **settings)
        assert_same(getattr(result, "log_density", result), value(case["result"]))


@pytest.mark.usefixtures("full_validation")
def test_a_checkpoint_resumes_to_the_model_that_it_led_to(tmp_path):
    folder, case = shutil.copytree(FIRST / "unfinished", tmp_path / "m"), EXPECTED["resumed"]
    model = undiffuse.train(np.array(case["data"]), folder, resume=True, **case["settings"])
    np.testing.assert_allclose(model.sample(3), case["values"], atol=2e-3)


def five_steps(matrices, precision):
    """Orthogonalise as the releases did that recorded formats 1 and 2."""
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
    return x


@pytest.mark.parametrize(("home", "case"), recorded("resumed"))
@pytest.mark.usefixtures("full_validation")
def test_a_checkpoint_of_each_kind_resumes_to_the_same_model(home, case, tmp_path, monkeypatch):
    if home.name in ("format-1", "format-2"):
        monkeypatch.setattr("undiffuse.training.muon.orthogonalise", five_steps)
    folder = shutil.copytree(home / case["folder"], tmp_path / "m")
    settings = case["settings"] | {"output": folder, "resume": True}
    if "teacher" in case:
        model = undiffuse.distill(home / case["teacher"], **settings)
    else:
        model = undiffuse.train(*map(value, case["arguments"]), **settings)
    assert_same(model.sample(3, precision="float32"), value(case["result"]))


def test_a_student_that_never_learned_known_cells_refuses_them():
    student = undiffuse.load(FIRST / "table-student")
    extended = undiffuse.distill(FIRST / "columns", method="ctm", init=student, iterations=1)
    for model in (student, extended):
        with pytest.raises(undiffuse.InputError, match="not trained with known cells"):
            model.sample(1, given={"kind": "a"})
