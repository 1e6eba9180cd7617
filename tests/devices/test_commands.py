"""Every command, on a simulated Mac, a simulated T4 and the machine's own CUDA card, if it has one.

The Mac and the card get every line. A T4 gets those that start with `*`: one or more for each
command, and those that reach the code that is for CUDA alone.
"""

import json
import runpy
import shutil
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel
from safetensors.torch import load_file

import undiffuse
from undiffuse.cli import app
from undiffuse.jobs import calibrate, run
from undiffuse.jobs.train import training
from undiffuse.runtime.devices import without_tf32
from undiffuse.sampling import grid
from undiffuse.sampling.operators import blur
from undiffuse.sampling.solvers import SOLVERS
from undiffuse.settings import Training

from .simulator import simulated

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::UserWarning"),
    pytest.mark.usefixtures("blank_charts"),
]
everywhere = pytest.mark.parametrize(
    "hardware", ["mac", "t4", pytest.param("card", marks=pytest.mark.gpu)]
)
QUICK = {"iterations": 2, "width": 16, "batch_size": 4}
MODELS = {
    "plain": ("vectors.npy", {}),
    "labelled": ("images.npy", {"labels": "labels.npy", "condition": "images.npy", "crop": 4}),
    "ddpm": ("vectors.npy", {"objective": "ddpm", "labels": "labels.npy"}),
    "bounded": ("counts.npy", {"objective": "elbo"}),
    "noisy": ("images.npy", {"noise_std": 5, "crop": 4}),
    "table": ("table.csv", {}),
    "series": ("series.csv", {"time": "t", "horizon": 2}),
    "posterior": ("vectors.npy", {"condition": "images.npy"}),
    "photo": ("colour.npy", {"perceptual": True, "labels": "labels.npy"}),
    "captioned": ("colour.npy", {"perceptual": True, "labels": "labels.npy", "prompt": "cat"}),
    "latent": ("colour.npy", {"autoencoder": "vae"}),
    "upscaling": ("colour.npy", {"upscale": 2, "crop": 4}),
    "student": ("vectors.npy", {"objective": "meanflow", "labels": "labels.npy"}),
}
OBJECTIVES = ("edm", "ddpm", "score", "flow", "elbo", "hyvarinen", "consistency", "continuous")
METHODS = ("vsd", "kd", "progressive", "consistency", "continuous", "ctm", "meanflow")
LEARNING = [
    *(f"train vectors.npy --width 16 --objective {name}" for name in OBJECTIVES),
    "*train images.npy --width 16 --labels labels.npy --condition images.npy --periodic",
    "*train images.npy --width 32 --network transformer --condition vectors.npy --accumulate 2",
    "*train images.npy --width 32 --network transformer --objective meanflow",
    "train counts.npy --width 16 --objective elbo",
    "train vectors.npy --width 16 --noise-std 0.3 --clean vectors.npy",
    "train counts.npy --width 16 --noise-std 2 --noise-gain 0.5",
    "*train table.csv --width 16",
    "*train series.csv --width 16 --time t --horizon 2",
    "train vectors.npy --width 16 --condition images.npy",
    "*train colour.npy --width 16 --perceptual",
    "*train colour.npy --width 16 --autoencoder vae",
    "train colour.npy --width 16 --upscale 2 --crop 4",
    "train images.npy --width 16 --augment --condition images.npy",
    "distill photo",
    "train vectors.npy --init plain --labels labels.npy",
    "*train colour.npy --init diffusers",
    "*train colour.npy --init diffusers --lora 2",
    "*train colour.npy --init pipeline --lora 2 --size 16 --prompt cat",
    "*train colour.npy --width 16 --prompt cat",
    *(f"distill plain vectors.npy --method {name}" for name in METHODS),
    "distill ddpm --method consistency --guidance 2",
    "*distill table table.csv",
]
MAKING = [
    *(f"sample plain -n 2 --steps 4 --solver {name}" for name in SOLVERS if name != "adaptive"),
    "sample plain -n 2 --solver adaptive --tolerance 0.5",
    "sample plain -n 2 --steps 2 --guidance 2 --guide plain --guidance-interval 0.1 5",
    "*sample ddpm -n 2 --steps 3 --label 1 --guidance 2 --solver ancestral --clip",
    "*sample labelled --steps 2 --label 0 --condition few.npy --guidance 2",
    "sample latent -n 1 --steps 2",
    "sample upscaling --condition tiny.npy --steps 2",
    "fill latent tiny.npy --mask corner.npy --steps 2",
    "sample posterior --condition few.npy --steps 2",
    "sample bounded -n 2 --steps 2",
    "sample noisy -n 2 --steps 2",
    "sample student -n 2 --steps 2 --gamma 0.5",
    "sample diffusers -n 1 --steps 2",
    "sample captioned --prompt cat --negative-prompt dog --guidance 2 --steps 2",
    "denoise plain vectors.npy --noise-std 0.5 --samples draws.npy",
    "denoise labelled few.npy --condition few.npy --noise-std 9",
    "*denoise noisy few.npy --samples draws.npy --draws 2 --uncertainty spread.npy",
    "fill plain holed.npy --steps 2 --draws 2",
    "*fill noisy few.npy --mask mask.npy --steps 2",
    "*restore noisy few.npy --blur 1 --steps 2 --draws 1",
    "restore noisy few.npy --downsample 2 --noise-gain 1 --steps 2 --draws 1 --particles 2",
    "restore noisy few.npy --kspace-mask mask.npy --steps 2 --draws 1",
    "*interpolate plain vectors.npy --steps 2 -n 3",
]
TABULATING = [
    "*sample table -n 4 --steps 2 --given kind=a",
    "*forecast series series.csv --steps 2 --draws 2",
    "sample series -n 2 --steps 2",
    "fill series series.csv --steps 2",
    "sample table -n 4 --steps 2 --given holed.csv",
    "fill table holed.csv --steps 2",
    "fill table holed.csv --steps 2 --draws 2",
    "*likelihood table table.csv --steps 2",
    "*likelihood plain vectors.npy --tolerance 0.1",
    "likelihood plain vectors.npy --steps 2",
    "likelihood ddpm vectors.npy --steps 2 --label 1",
    "*likelihood bounded counts.npy --steps 2",
    "likelihood bounded counts.npy --probes 2 --tolerance 1",
]
JUDGING = [
    "*verify plain vectors.npy",
    "evaluate ddpm vectors.npy -n 8 --steps 2",
    "*evaluate table table.csv -n 8 --steps 2",
]


def cases(lines):
    on_a_t4 = [("t4", line[1:]) for line in lines if line.startswith("*")]
    on_a_mac = [("mac", line.lstrip("*")) for line in lines]
    on_the_card = [pytest.param("card", line, marks=pytest.mark.gpu) for _, line in on_a_mac]
    return pytest.mark.parametrize(("hardware", "line"), on_a_mac + on_a_t4 + on_the_card)


@contextmanager
def real_card():
    """The machine's own GPU, in float32 as on an old card. Its `calls` are its allocations."""

    def allocations():
        return torch.cuda.memory_stats().get("allocation.all.allocated", 0)

    machine, before = SimpleNamespace(device=torch.device("cuda", 0)), allocations()
    with without_tf32(), mock.patch("torch.cuda.get_device_capability", return_value=(6, 1)):
        yield machine
    machine.calls = allocations() - before


def using(hardware):
    return real_card() if hardware == "card" else simulated(hardware)


@pytest.fixture(scope="module")
def files(tmp_path_factory, save_autoencoder):
    home, rng = tmp_path_factory.mktemp("devices"), np.random.default_rng(0)
    vectors, images = rng.normal(size=(20, 2)), rng.integers(0, 256, (20, 6, 6), np.uint8)
    arrays = {
        "vectors": vectors,
        "holed": np.where(np.eye(2), np.nan, vectors[:2]),
        "counts": images[:, 0, :2],
        "images": images,
        "few": images[:1],
        "mask": np.eye(6),
        "colour": rng.integers(0, 256, (20, 4, 4, 3), np.uint8),
        "tiny": rng.integers(0, 256, (1, 4, 4, 3), np.uint8),
        "corner": np.eye(4),
        "labels": np.arange(20) % 2,
    }
    table = pd.DataFrame(vectors, columns=["x", "y"]).assign(kind=[*"ab"] * 10)
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    unet = UNet2DModel(4, block_out_channels=[8], norm_num_groups=2, layers_per_block=1, **blocks)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        patch.setattr(run, "MEASUREMENTS", 1)
        for name, array in arrays.items():
            np.save(name, array)
        builders = runpy.run_path(str(Path(__file__).parents[1] / "pretrained/conftest.py"))
        builders["BUILDERS"]["sd1"]().save_pretrained("pipeline")
        table.to_csv("table.csv", index=False)
        series = pd.DataFrame({"t": range(30), "y": rng.normal(size=30)})
        series.drop(9).to_csv("series.csv", index=False)
        table[:3].mask(np.eye(3, dtype=bool)).to_csv("holed.csv", index=False)
        DDPMPipeline(unet, DDPMScheduler()).save_pretrained("diffusers")
        save_autoencoder("vae")
        for name, (data, settings) in MODELS.items():
            undiffuse.train(data, name, device="cpu", **settings, **QUICK)
    return home


@pytest.fixture(autouse=True)
def brief(files, command, monkeypatch, request):
    """The files are at hand, and loops that only repeat themselves are cut short."""
    if "hardware" in request.fixturenames and request.getfixturevalue("hardware") != "mac":
        monkeypatch.setattr("undiffuse.core.draws.HASHING", ("cuda", "cpu"))  # The same noise.
    shutil.copytree(files, ".", dirs_exist_ok=True)
    monkeypatch.setattr(run, "MEASUREMENTS", 1)
    monkeypatch.setattr("undiffuse.kinds.grids.report.gallery.are_images", lambda sets: False)
    monkeypatch.setattr("undiffuse.jobs.diagnose.LEVELS", 1)
    monkeypatch.setattr("undiffuse.identities.diagnostics.ROUND_TRIP_CALLS", 2)
    monkeypatch.setattr("undiffuse.jobs.calibrate.RIVALS", ["ddim"])
    monkeypatch.setattr("undiffuse.jobs.monitors.VALIDATION_BATCHES", 1)
    # No time for more than the fewest reference trajectories, and plenty for the rest.
    monkeypatch.setattr(calibrate.Calibrator, "_until", lambda self, share: 999 * (share == 1))
    for name in ("UNCERTAINTY_DRAWS", "DRAW_CALLS"):
        monkeypatch.setattr(f"undiffuse.kinds.grids.denoising.job.{name}", 2)
    for name, value in {"REFERENCE_CALLS": 4, "TRIALS": 2, "UPDATES": 2}.items():
        monkeypatch.setattr(calibrate, name, value)


@pytest.fixture
def on(command):
    """Runs a line, which must succeed and use the device, and gives its JSON."""

    def run_line(hardware, line):
        if hardware == "cpu":
            status, output, errors = command(f"{line} --json --device cpu")
        else:
            with using(hardware) as machine:
                status, output, errors = command(f"{line} --json")
            assert machine.calls > 10, errors
        assert status == 0, errors
        return json.loads(output)

    return run_line


@cases(LEARNING)
def test_a_model_learns_on_the_device(on, hardware, line, monkeypatch):
    if line.startswith("train") and "table" not in line:  # A preview only samples.
        monkeypatch.setattr("undiffuse.jobs.journal.Journal.preview", lambda *arguments: None)
    report = on(hardware, f"{line} -o new --iterations 2 --batch-size 4")["training"]
    assert (report["iterations"], report["skipped_batches"]) == (2, 0)
    assert all(weight.isfinite().all() for weight in load_file("new/weights.safetensors").values())


@cases(["*cloudy.npy", "*fields.npy"])
def test_draws_in_gaps_are_calibrated_on_the_device(on, hardware, line, monkeypatch, rng):
    fields = rng.normal(size=(20, 6, 6)) ** 3
    np.save("fields", fields)
    np.save("cloudy", np.where(rng.random(fields.shape) < 0.3, np.nan, fields))
    quick = {"trial.TOLERATED": -9, "incomplete.FEWEST_TRIED": 1}
    for module in "complete", "incomplete":
        quick |= {f"{module}.SEEN_PER_CASE": 1, f"{module}.MEMBERS": 2}
    for name, value in quick.items():
        monkeypatch.setattr(f"undiffuse.kinds.array.gaps.calibration.{name}", value)
    monkeypatch.setattr("undiffuse.kinds.grids.posterior.grid", lambda a, b, *c: grid(a, 2, *c))
    on(hardware, f"train {line} -o new --width 8 --iterations 2 --batch-size 4")
    assert undiffuse.load("new").codec.dispersion
    for place in (hardware, "cpu"):
        on(place, f"fill new cloudy.npy --draws 2 --steps 2 -o {place}.npy --force")
    np.testing.assert_allclose(np.load(f"{hardware}.npy"), np.load("cpu.npy"), atol=0.02, rtol=0.01)


@cases(MAKING)
def test_items_are_those_of_the_cpu(on, hardware, line):
    for place in (hardware, "cpu"):
        on(place, f"{line} -o {place}.npy --force")
    here, there = np.load("cpu.npy"), np.load(f"{hardware}.npy")
    np.testing.assert_allclose(there, here, atol=1 if here.dtype.kind == "u" else 1e-3, rtol=1e-3)


@cases(TABULATING)
def test_rows_and_scores_are_those_of_the_cpu(on, hardware, line):
    for place in (hardware, "cpu"):
        on(place, f"{line} -o {place}.csv")
    tables = map(pd.read_csv, (f"{hardware}.csv", "cpu.csv"))
    pd.testing.assert_frame_equal(*tables, rtol=1e-3, atol=1e-3)


@cases(JUDGING)
def test_a_model_is_judged_as_on_the_cpu(on, hardware, line):
    results = (on(place, line) for place in (hardware, "cpu"))
    there, here = (pd.json_normalize(result.get("levels", result)) for result in results)
    pd.testing.assert_frame_equal(there, here, rtol=1e-2, atol=1e-3)


@everywhere
def test_a_solver_is_calibrated_as_on_the_cpu(on, hardware):
    line = "calibrate ddpm --steps 2 --guidance 2 -o"
    there, here = (on(place, f"{line} {place}")["error"] for place in (hardware, "cpu"))
    assert there == pytest.approx(here, rel=0.01)
    for place in (hardware, "cpu"):
        on(place, f"sample {hardware} --steps 2 --guidance 2 --solver calibrated -o {place}.npy")
    np.testing.assert_allclose(np.load(f"{hardware}.npy"), np.load("cpu.npy"), atol=1e-4)


@everywhere
def test_a_resumed_run_is_an_unbroken_one(hardware, monkeypatch):
    monkeypatch.setattr("undiffuse.jobs.journal.Journal.preview", lambda *arguments: None)
    settings = QUICK | {"iterations": 3, "checkpoint_seconds": 1e-9}
    with using(hardware):
        whole = undiffuse.train("vectors.npy", **settings)
        steps = iter(training("vectors.npy", "broken", Training(**settings)))
        next(steps)
        steps.close()
        resumed = undiffuse.train("vectors.npy", "broken", resume=True, **settings)
        assert resumed.device.type != "cpu" and resumed.digest() == whole.digest()


@everywhere
def test_a_student_on_the_device_is_exported_from_the_cpu(hardware, monkeypatch):
    """Tracing is slow and tested elsewhere, so the graph's module is only run."""
    outputs = []

    def trace(module, f, kwargs, **options):
        outputs.append(module(**kwargs).numpy())
        f.touch()

    monkeypatch.setattr("torch.onnx.export", trace)
    undiffuse.load("student", device="cpu").export("cpu.onnx")
    with using(hardware) as machine:
        model = undiffuse.load("student")
        model.export("device.onnx")
        assert model.device == machine.device
    np.testing.assert_array_equal(*outputs)


@everywhere
def test_info_and_export_need_no_device(hardware, command, monkeypatch):
    monkeypatch.setattr("torch.onnx.export", lambda module, f, **options: f.touch())
    with using(hardware) as machine:
        assert command("info student")[0] == command("export student -o x.onnx")[0] == 0
    assert machine.calls == 0


def test_every_command_is_run_here():
    source = Path(__file__).read_text("utf-8").replace("*", "")
    commands = [each.callback.__name__ for each in app.registered_commands]
    assert [name for name in commands if f'"{name} ' not in source] == []


def test_a_card_with_bfloat16_learns_in_it(on, monkeypatch):
    monkeypatch.setattr("undiffuse.jobs.journal.Journal.preview", lambda *arguments: None)
    line = "train images.npy --width 32 --labels labels.npy"
    report = on("a100", f"{line} -o new --iterations 2 --batch-size 4")["training"]
    assert (report["iterations"], report["skipped_batches"]) == (2, 0)


@everywhere
def test_pythons_own_calls_give_what_they_do_on_the_cpu(hardware):
    def results(model):
        items = model.sample(2, steps=2)
        restored = model.restore(items, blur(1.0), 5.0, steps=2)
        curved = model.restore(items[:1], lambda x: x.abs() + 1, 5.0, steps=2, particles=2)
        restored = np.concatenate(
            [restored, curved, model.restore(items, psf=np.ones((3, 3)), steps=2)]
        )
        return restored, model.frames(1, steps=2), model.info()["parameters"]

    here = results(undiffuse.load("noisy", device="cpu"))
    with using(hardware):
        there = results(undiffuse.load("noisy"))
    for pair in zip(there, here, strict=True):
        np.testing.assert_allclose(*pair, atol=1)
