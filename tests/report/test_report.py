import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.linalg import sqrtm
from scipy.stats import norm
from sklearn.metrics.pairwise import polynomial_kernel

import undiffuse
from undiffuse.core import Level, Spectrum
from undiffuse.kinds.grids.report.fields import spectrum
from undiffuse.report.distances import (
    coverage,
    detection_auc,
    frechet_distance,
    kernel_distance,
    precision_and_recall,
    whitened,
    whitened_mmd,
)
from undiffuse.report.verdict import advice


def test_distances_agree_with_their_definitions(rng):
    a, b = rng.normal(size=(60, 5)), rng.normal(1, 2, size=(50, 5))
    first, second = np.cov(a.T), np.cov(b.T)
    exact = np.square(a.mean(0) - b.mean(0)).sum() + np.trace(
        first + second - 2 * sqrtm(first @ second).real
    )
    assert frechet_distance(torch.tensor(a), torch.tensor(b)) == pytest.approx(exact)
    within = sum(polynomial_kernel(x)[~np.eye(len(x), dtype=bool)].mean() for x in (a, b))
    assert kernel_distance(torch.tensor(a), torch.tensor(b)) == pytest.approx(
        within - 2 * polynomial_kernel(a, b).mean()
    )


def test_detection_reaches_the_best_auc_and_recall_sees_a_lost_mode():
    a, b, c = torch.randn(3, 1500, 2)
    assert detection_auc(a, b) == pytest.approx(0.5, abs=0.04) and whitened_mmd(a, b) < 0.03
    assert detection_auc(a, c + torch.tensor([1.5, 0])) == pytest.approx(
        norm.cdf(1.5 / 2**0.5), abs=0.03
    )
    both = a + 20 * (torch.arange(1500) % 2)[:, None]
    assert precision_and_recall(both, b) == pytest.approx((0.97, 0.485), abs=0.03)
    assert whitened_mmd(both, b) > 0.3


def test_coverage_has_its_known_value_and_ignores_strays_that_fool_recall():
    """A point is uncovered if its 5 nearest of both sets are all real, which has chance 1 / 32."""
    a, b = torch.randn(2, 2000, 3)
    assert coverage(a, b) == pytest.approx(1 - 2**-5, abs=0.015)
    strays = 30 * torch.cat([torch.eye(3), -torch.eye(3)])
    assert precision_and_recall(a, strays)[1] == 1 and coverage(a, strays) == 0


def test_the_spectrum_of_noise_is_its_variance_and_a_wave_stands_out(rng):
    grids = rng.normal(0, 2, (400, 16, 16))
    assert spectrum(grids)[1] == pytest.approx(4, rel=0.1)
    frequencies, power = spectrum(grids + np.sin(2 * np.pi * np.arange(16) / 4))
    assert frequencies[power.argmax()] == 0.25


def test_the_gaussian_baseline_is_the_gaussians_exact_denoiser(gaussian):
    prior, x, level = (
        Spectrum.fit(gaussian.sample(200_000).float()),
        torch.randn(9, 2),
        Level.unit(0.7),
    )
    torch.testing.assert_close(
        prior.denoise(x, level), gaussian(x.double(), level).clean.float(), atol=0.02, rtol=0
    )


@pytest.mark.slow
def test_a_model_overfitted_on_32_images_is_said_to_copy(rng, tmp_path):
    images = rng.integers(0, 256, (32, 4, 4), np.uint8)
    model = undiffuse.train(
        images, holdout=0, iterations=700, network="mlp", width=64, batch_size=128
    )
    report = undiffuse.evaluate(model, images, tmp_path / "r.html")
    assert (
        report["copied_fraction"] > 0.7
        and "copies" in report["verdict"]
        and "Add data" in report["advice"][0]
    )
    assert (
        report["dino"]["frechet_distance"]["samples"] < report["dino"]["frechet_distance"]["real"]
    )
    assert re.findall(r'(?:src|href)="(?!data:)', (tmp_path / "r.html").read_text("utf-8")) == []


@pytest.mark.slow
def test_a_sound_model_passes_and_an_untrained_one_is_told_to_train(rng):
    data = rng.normal(0, 0.3, (5000, 3)) + np.sign(rng.normal(size=(5000, 1)))
    data[:, 2] = data[:, 0] * data[:, 1] + rng.normal(0, 0.1, 5000)
    good, bad = (
        undiffuse.evaluate(undiffuse.train(data, iterations=n, width=64, batch_size=256), data)
        for n in (600, 2)
    )
    assert good["copied_fraction"] < 0.03 and "cannot tell" in good["verdict"]
    assert (good["items"], good["is_training_data"]) == (500, True)
    assert min(np.divide(good["levels"]["model"], good["levels"]["gaussian"])) < 0.8
    assert good["steps"]["samples"][0] > good["steps"]["samples"][-1]
    assert "easy to tell" in bad["verdict"] and "Train longer" in bad["advice"][-1]


def test_more_steps_and_more_data_are_advised_when_the_figures_show_it():
    figures = {
        "items": 500,
        "copying": {"copied_fraction": {"samples": 0.0, "real": 0.0}},
        "quality": {
            "detection_auc": {"samples": 0.9, "real": 0.5},
            "recall": {"samples": 0.9, "real": 0.9},
        },
        "steps": {"usual": 4, "steps": [2, 4, 8], "samples": [0.4, 0.2, 0.1]},
    }
    first, second = advice(figures, {"overfitted": True}, [], distillable=True)
    assert "--steps 8" in first and second.startswith("Add data")


@pytest.mark.slow
def test_a_tables_report_has_its_figures_and_escapes_its_text(command, rng):
    evil = '<script>alert("$x^$")</script>'
    table = pd.DataFrame(
        {evil: rng.choice([evil, "b&b"], 1200), "size": rng.normal(size=1200).round(2)}
    )
    table["size"] = (
        (table["size"] + 3 * (table[evil] == evil)).mask(rng.random(1200) < 0.2).round(2)
    )
    table.to_csv("t.csv", index=False)
    command("train t.csv -o m --iterations 300 --width 32")
    report = json.loads(command("evaluate m t.csv -o r.html --target size --json")[1])
    assert report["columns"]["each"]["size"]["missing"]["samples"] == pytest.approx(0.2, abs=0.1)
    (pair,) = report["columns"]["associations"]
    assert pair["samples"] == pytest.approx(pair["reference"], abs=0.15) and pair["reference"] > 0.6
    assert report["utility"]["r2"]["samples"] == pytest.approx(
        report["utility"]["r2"]["real"], abs=0.1
    )
    page = Path("r.html").read_text("utf-8")
    assert "<script" not in page and "&lt;script&gt;" in page


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:At `steps")
def test_unlike_frames_and_repeating_rows_do_not_fool_the_verdict(rng):
    frames = np.stack([rng.normal(3 * i, 0.1, (40, 40)) for i in range(10)])
    teacher = undiffuse.train(frames, crop=8, iterations=2, width=16)
    student = undiffuse.distill(teacher, method="kd", iterations=2, batch_size=8)
    report = undiffuse.evaluate(student, frames, n=60)
    assert report["is_training_data"] and "easy to tell" in report["verdict"]
    assert "times the real power" in report["advice"][0]
    rows = pd.DataFrame(rng.choice([*"abc"], (400, 2)))
    assert (
        "copies"
        not in undiffuse.evaluate(undiffuse.train(rows, holdout=0, iterations=2), rows)["verdict"]
    )


def test_the_mmd_is_its_formula():
    reference, samples = torch.randn(40, 3).double(), 1 + 2 * torch.randn(30, 3).double()
    x, y = whitened(reference, samples)

    def mean_kernel(distances):
        return sum((-c * distances / torch.pdist(x).median()).exp().mean() for c in (1, 4, 16))

    within = mean_kernel(torch.pdist(x)) + mean_kernel(torch.pdist(y))
    expected = (within - 2 * mean_kernel(torch.cdist(x, y))).sqrt()
    assert whitened_mmd(reference, samples) == pytest.approx(float(expected), rel=1e-4)
