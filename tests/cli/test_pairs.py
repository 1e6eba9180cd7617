"""Every command with every kind of model works, or says why not."""

import sys

import numpy as np
import pandas as pd
import pytest

import undiffuse

pytestmark = [
    pytest.mark.filterwarnings("ignore::UserWarning"),
    pytest.mark.usefixtures("blank_charts"),
]
QUICK = {"iterations": 2, "width": 16, "batch_size": 4}
COMMANDS = {
    "sample": "{model} -n 2 -o out.{ending}",
    "info": "{model}",
    "evaluate": "{model} {data} -n 8 -o out.html",
    "calibrate": "{model} --steps 2 --minutes 0.003 -o calibrated",
    "distill": "{model} {data} --method ctm --iterations 2 --batch-size 4 -o student {condition}",
    "fill": "{model} {holed} --steps 2 -o filled.{ending}",
    "verify": "{model} {few}",
    "likelihood": "{model} {few} --steps 2",
    "denoise": "{model} {few} --noise-std 9 -o denoised.{ending}",
    "interpolate": "{model} {few} --steps 2 -n 2 -o path.{ending}",
}
SCORED = {"calibrate", "distill", "fill", "verify", "likelihood", "denoise", "interpolate"}
KINDS = {
    "labelled": ({"labels": np.arange(20) % 2}, set()),
    "conditioned": ({"condition": np.arange(20.0)}, set()),
    "bounded": ({"objective": "elbo"}, set()),
    "noisy": ({"noise_std": 5}, {"likelihood"}),
    "table": ({}, {"denoise", "interpolate"}),
    "generator": ({"objective": "consistency"}, SCORED),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.usefixtures("full_validation")
def test_each_command_works_or_says_why_not(kind, command, rng, monkeypatch):
    monkeypatch.setattr("undiffuse.kinds.grids.report.gallery.are_images", lambda sets: False)
    (settings, refused), items = KINDS[kind], rng.integers(0, 256, (20, 3, 3), np.uint8)
    ending, holed = "csv" if kind == "table" else "npy", np.where(np.eye(3), np.nan, items[:2])
    for name, array in {"data": items, "few": items[:4], "holed": holed}.items():
        np.save(name, array)
        pd.DataFrame(array[:, 0], columns=[*"abc"]).assign(d=["x", "y"] * (len(array) // 2)).to_csv(
            f"{name}.csv", index=False
        )
    np.save("condition", np.arange(20.0))
    undiffuse.train(f"data.{ending}", "model", **settings, **QUICK)
    names = {name: f"{name}.{ending}" for name in ("data", "few", "holed")}
    names |= {
        "model": "model",
        "ending": ending,
        "condition": "--condition condition.npy" * (kind == "conditioned"),
    }
    results = {name: command(f"{name} {line.format(**names)}") for name, line in COMMANDS.items()}
    failed = {name: errors for name, (status, _, errors) in results.items() if status}
    assert failed.keys() == refused, failed
    assert all(errors.splitlines()[-1].startswith("Error: ") for errors in failed.values())


def test_the_version_and_a_missing_extra_are_told(command, monkeypatch):
    assert command("--version")[:2] == (0, f"undiffuse {undiffuse.__version__}\n")
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    open("t.xlsx", "w").close()
    assert 'pip install "undiffuse[tables]"' in command("train t.xlsx -o m")[2]
