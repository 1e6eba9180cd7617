"""Folders that format 1 was written to. Every later release must open them, and give the same."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import undiffuse

HOME = Path(__file__).with_name("format-1")
EXPECTED = json.loads((HOME / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED["samples"])
def test_a_folder_gives_the_samples_that_it_gave(name):
    case = EXPECTED["samples"][name]
    samples = undiffuse.load(HOME / case["folder"], device="cpu").sample(3, **case["settings"])
    if name == "table":
        assert samples.pop("kind").tolist() == case["kinds"]
    np.testing.assert_allclose(np.asarray(samples, float), case["values"], atol=case["tolerance"])


@pytest.mark.filterwarnings("ignore:Resuming")
def test_a_checkpoint_resumes_to_the_model_that_it_led_to(tmp_path):
    folder, case = shutil.copytree(HOME / "unfinished", tmp_path / "m"), EXPECTED["resumed"]
    model = undiffuse.train(np.array(case["data"]), folder, resume=True, **case["settings"])
    np.testing.assert_allclose(model.sample(3), case["values"], atol=2e-3)
