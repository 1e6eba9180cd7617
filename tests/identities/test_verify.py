import json

import numpy as np
import pytest
import torch

from undiffuse.core import Denoiser, Prediction
from undiffuse.identities import chain, checks, diagnose


@pytest.mark.slow
def test_every_identity_holds_and_every_control_fails(command):
    status, output, _ = command("verify --json")
    rows = json.loads(output)["checks"]
    assert [row for row in rows if not row["error"] < row["tolerance"] < row["control_error"]] == []
    assert {row["number"] for row in rows} == {*range(1, 22)}
    assert status == 0


def test_a_wrong_formula_in_the_library_exits_1(command, monkeypatch):
    right = chain.posterior
    monkeypatch.setattr(checks, "CHECKS", [entry for entry in checks.CHECKS if entry[0] == 1])
    monkeypatch.setattr(chain, "posterior", lambda x, clean, *at: right(x, 0.9 * clean, *at))
    status, output, _ = command("verify")
    assert (status, output.count("FAIL")) == (1, 1)


class Distorted(Denoiser):
    def __init__(self, inner, matrix):
        super().__init__()
        self.inner, self.matrix = inner, torch.tensor(matrix).double()

    def forward(self, x, level, condition=None):
        noise = self.inner(x, level).noise @ self.matrix
        return Prediction((x - level.sigma * noise) / level.alpha, noise)


def test_diagnostics_vanish_for_an_oracle_and_name_each_fault(mixture):
    clean = mixture.sample(6000)

    def measured(matrix):
        return diagnose(Distorted(mixture, matrix), clean, 0.7, 0.02, batch=3000)

    exact, strong, curled = map(measured, ([[1, 0], [0, 1]], [[2, 0], [0, 2]], [[1, 1], [-1, 1]]))
    assert abs(exact["stein"]) < 0.05 and exact["asymmetry"] < 1e-6
    assert exact["fokker_planck"] < 0.2 and exact["round_trip"] < 0.02
    assert strong["stein"] == pytest.approx(0.5, abs=0.05) and strong["fokker_planck"] > 0.5
    assert curled["asymmetry"] > 0.3 and strong["asymmetry"] < 1e-6


def test_a_trained_model_is_diagnosed_by_level(command, blobs):
    assert command(f"sample {blobs} -n 500 -o items.npy")[0] == 0
    rows = json.loads(command(f"verify {blobs} items.npy --json")[1])["levels"]
    assert len(rows) == 5 and all(abs(row["stein"]) < 0.5 for row in rows[1:])
    assert "needs DATA" in command(f"verify {blobs}")[2]


@pytest.mark.slow
def test_a_model_of_crops_is_diagnosed_on_crops_of_whole_frames(command, rng):
    """An untrained EDM head is the exact denoiser of white noise, whose Stein residual is 0."""
    np.save("frames.npy", rng.normal(size=(2, 100, 90)))
    np.save("colour.npy", rng.normal(size=(2, 100, 90, 3)))
    command("train frames.npy -o model --crop 8 --width 4 --iterations 1 --learning-rate 1e-9")
    rows = json.loads(command("verify model frames.npy --json")[1])["levels"]
    assert [row["stein"] for row in rows] == pytest.approx([0] * 5, abs=0.05)
    assert "shape" in command("verify model colour.npy")[2]
