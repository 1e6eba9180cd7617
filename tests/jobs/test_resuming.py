"""Runs that are broken off: by real signals, a full disk, or a second run."""

import errno
import json
import multiprocessing
import os
import signal
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import undiffuse
from undiffuse import InputError
from undiffuse.jobs.distill import distillation
from undiffuse.jobs.train import training
from undiffuse.settings import Distilling, Training

pytestmark = pytest.mark.filterwarnings("ignore:Resuming", "ignore:At `steps")
BRIEF = {"iterations": 20, "batch_size": 16, "checkpoint_seconds": 1e-9}
SMALL = BRIEF | {"width": 16}
LINE = (
    "train moons --iterations 70 --batch-size 32 --width 16 --checkpoint-seconds 0.001 "
    "--device cpu --resume -o"
)
# With a `fatal` count, the process kills itself at that flush to disk, with the file half written.
PROCESS = """
import itertools, os, torch
from undiffuse.cli import main
count = itertools.count(1)
def fsync(file):
    if next(count) == fatal:
        os.ftruncate(file, os.fstat(file).st_size // 2)
        os.kill(os.getpid(), 9)
os.fsync = fsync
os.dup2(os.open("errors.txt", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
torch.set_num_threads(1)
main(line.split())
"""
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


def same(first, second):
    torch.testing.assert_close(
        first.denoiser.state_dict(), second.denoiser.state_dict(), rtol=0, atol=0
    )


def start(line, fatal=0):
    """The command in a process of its own. All are forked from one that has done the imports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["undiffuse.jobs.train", "sklearn.datasets", "torch._dynamo"])
    process = context.Process(target=exec, args=(PROCESS, {"line": line, "fatal": fatal}))
    process.start()
    return process


def iterations(folder):
    config = Path(folder, "config.json")
    return json.loads(config.read_text())["training"]["iterations"] if config.exists() else 0


def break_off(run, after):
    for step in (steps := iter(run)):
        if step.iteration == after:
            return steps.close()


@pytest.mark.slow
@posix
@pytest.mark.usefixtures("full_validation")
def test_kills_and_signals_lose_nothing_and_end_as_an_unbroken_run(command):
    """Each process resumes the last, and dies in another write or of another signal."""
    for flush in (3, 7):
        (process := start(f"{LINE} broken", flush)).join()
        assert process.exitcode == -9
    assert np.isfinite(undiffuse.load("broken").sample(2)).all()
    for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT):
        before, process = iterations("broken"), start(f"{LINE} broken")
        while iterations("broken") < before + 8 and process.is_alive():
            time.sleep(0.01)
        if number == signal.SIGKILL:
            os.kill(process.pid, signal.SIGSTOP)
            assert "Another run is writing" in command(f"{LINE} broken")[2]
        os.kill(process.pid, number)
        process.join()
        errors = Path("errors.txt").read_text()
        if number != signal.SIGKILL:
            assert process.exitcode == 128 + number
            assert f"Stopped after iteration {iterations('broken')}." in errors
        assert np.isfinite(undiffuse.load("broken").sample(2)).all()
    assert "pass --resume" in command(f"{LINE} broken".replace("--resume", ""))[2]
    assert command(f"{LINE} broken")[0] == command(f"{LINE} whole".replace("0.001", "99"))[0] == 0
    same(undiffuse.load("broken"), undiffuse.load("whole"))
    assert sorted(os.listdir("broken")) == sorted(os.listdir("whole"))
    stamp = os.stat("broken/weights.safetensors").st_mtime_ns
    assert "complete already" in command(f"{LINE} broken")[2]
    assert os.stat("broken/weights.safetensors").st_mtime_ns == stamp


class Dropping(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.eye(3))

    def forward(self, x, time):
        return torch.nn.functional.dropout(x, 0.5, self.training) @ self.weight


@pytest.mark.slow
@pytest.mark.parametrize("case", ["images", "table", "dropout", "meanflow"])
def test_ten_iterations_and_ten_more_are_twenty(case, tmp_path, rng):
    data = rng.normal(size=(60, 6, 6) if case == "images" else (60, 3))
    data = pd.DataFrame(data).assign(kind=["a", "b"] * 30) if case == "table" else data
    settings = SMALL | {"objective": "meanflow" if case == "meanflow" else None}

    def own():
        return {"network": Dropping()} if case == "dropout" else {}

    break_off(training(data, tmp_path, Training(**settings, **own())), 10)
    resumed = undiffuse.train(data, tmp_path, resume=True, **own(), **settings)
    same(resumed, undiffuse.train(data, **own(), **settings))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["vsd", "progressive", "kd"])
def test_a_distillation_resumes_exactly(method, blobs, tmp_path):
    teacher, settings = undiffuse.load(blobs), BRIEF | {"method": method}
    break_off(distillation(teacher, None, tmp_path, Distilling(**settings)), 11)
    resumed = undiffuse.distill(teacher, None, tmp_path, resume=True, **settings)
    same(resumed, undiffuse.distill(teacher, **settings))


@pytest.mark.slow
def test_the_moments_of_features_resume_too(tmp_path, rng):
    signals = rng.normal(size=(200, 8))
    teacher = undiffuse.train(signals, channel_axis="none", iterations=2, width=16)
    settings = BRIEF | {"iterations": 12}
    break_off(run := distillation(teacher, signals, tmp_path, Distilling(**settings)), 7)
    assert run.task.objective.matchings
    resumed = undiffuse.distill(teacher, signals, tmp_path, resume=True, **settings)
    same(resumed, undiffuse.distill(teacher, signals, **settings))


@pytest.mark.parametrize("stop", [5, 20])
def test_other_data_or_settings_are_refused_by_name(stop, tmp_path, rng):
    data, labels = rng.normal(size=(60, 3)), np.arange(60) % 2
    run = training(data, tmp_path, Training(**SMALL, labels=labels))
    break_off(run, stop) if stop < 20 else run.complete()
    changed = data + 1e-6 * (np.arange(60) == 41)[:, None]
    for words, given in {
        "the data changed": {"data": changed},
        "the labels changed": {"labels": 1 - labels},
        "`seed` was 0, and is now 4": {"seed": 4},
    }.items():
        with pytest.raises(InputError, match=words):
            undiffuse.train(
                **{"data": data, "labels": labels} | given, output=tmp_path, resume=True, **SMALL
            )


def test_a_timed_run_resumes_with_the_time_that_is_left(tmp_path, rng):
    data, settings = rng.normal(size=(60, 3)), Training(minutes=10, checkpoint_seconds=1e-9)
    run = training(data, tmp_path, settings, started=time.monotonic() - 100)
    run.state.budget.started -= 250  # Half of what set-up left.
    break_off(run, 1)
    assert next(
        iter(training(data, tmp_path, replace(settings, resume=True)))
    ).progress == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("flush", [1, 2, 3])
def test_a_full_disk_keeps_the_last_good_model(flush, tmp_path, rng, monkeypatch):
    data, flushes = rng.normal(size=(60, 3)), []
    break_off(training(data, tmp_path, Training(**SMALL)), 4)
    before = undiffuse.load(tmp_path)

    def fsync(file):
        flushes.append(file)
        if len(flushes) >= flush:
            raise OSError(errno.ENOSPC, "No space left on device")

    with (
        monkeypatch.context() as patch,
        pytest.raises(InputError, match=r"No space left.*resume=True"),
    ):
        patch.setattr(os, "fsync", fsync)
        undiffuse.train(data, tmp_path, resume=True, **SMALL)
    same(undiffuse.load(tmp_path), before)
    same(undiffuse.train(data, tmp_path, resume=True, **SMALL), undiffuse.train(data, **SMALL))


@pytest.mark.slow
def test_init_starts_from_a_models_weights_and_learns_new_data_and_classes(blobs, rng):
    old, points = undiffuse.load(blobs), rng.normal([150, -2], [10, 0.5], (2000, 2))
    labels = np.array(["middle"] * 1999 + ["right"])
    still = undiffuse.train(points, labels=labels, init=blobs, iterations=1, learning_rate=1e-12)
    assert np.median(still.sample(300, label="right")[:, 0]) == pytest.approx(200, abs=5)
    tuned = undiffuse.train(points, labels=labels, init=old, iterations=250, batch_size=128)
    assert tuned.sample(500, label="middle").mean(0) == pytest.approx([150, -2], rel=0.07)
    with pytest.raises(InputError, match=r"shape \(2,\), but these"):
        undiffuse.train(rng.normal(size=(9, 3)), init=old, iterations=1)


def test_init_extends_a_student_and_a_table(blobs, rng):
    table = pd.DataFrame({"a": rng.normal(size=50), "b": ["x", "y"] * 25})
    student, rows = undiffuse.distill(blobs, **BRIEF), undiffuse.train(table, **SMALL)
    still = {"iterations": 1, "learning_rate": 1e-12}
    np.testing.assert_allclose(
        undiffuse.distill(blobs, init=student, **still).sample(5), student.sample(5), rtol=1e-4
    )
    torch.testing.assert_close(
        undiffuse.train(table[::-1], init=rows, **still).denoiser.network.state_dict(),
        rows.denoiser.network.state_dict(),
    )
    with pytest.raises(InputError, match="a category that the earlier model lacks"):
        undiffuse.train(table.assign(b="z"), init=rows, **still)


def test_tensorboard_gets_the_metrics(tmp_path, rng):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    model = undiffuse.train(rng.normal(size=(60, 3)), tmp_path, tensorboard=True, iterations=5)
    last = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("train_loss")[-1]
    logged = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])
    assert (last.step, last.value) == (
        model.config.training["iterations"],
        pytest.approx(logged["train_loss"]),
    )


@pytest.mark.parametrize("flush", [2, 3, 5, 6])
def test_a_full_disk_at_the_very_end_loses_no_work(flush, tmp_path, rng, monkeypatch):
    data, count = rng.normal(size=(60, 3)), iter(range(1, 99))

    def fsync(file):
        if next(count) >= flush:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(InputError, match="No space left"):
        patch.setattr(os, "fsync", fsync)
        undiffuse.train(data, tmp_path, iterations=5)
    run = training(data, tmp_path, Training(iterations=5, resume=True))
    assert list(run) == []
    same(run.finish(), undiffuse.train(data, iterations=5))


def test_a_fine_tune_keeps_the_split_and_resumes_without_its_first_model(tmp_path, rng):
    data, first = rng.normal(size=(60, 3)), tmp_path / "first"
    undiffuse.train(data, first, iterations=3, seed=3, holdout=0.25)
    whole = undiffuse.train(data, init=first, **BRIEF)
    assert (whole.config.origin["seed"], whole.config.training["held_out"]) == (3, 15)
    break_off(training(data, tmp_path / "second", Training(init=first, **BRIEF)), 7)
    first.rename(tmp_path / "gone")
    same(undiffuse.train(data, tmp_path / "second", init=first, resume=True, **BRIEF), whole)
    with pytest.raises(InputError, match="would replace its teacher"):
        undiffuse.distill(tmp_path / "gone", None, tmp_path / "gone", force=True)
