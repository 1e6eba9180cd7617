"""`benchmarks/gpu.py`, which `make gpu` runs, is rehearsed on the CPU."""

import argparse
import importlib
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest

from undiffuse.cli import app

SCRIPT = Path(__file__).parents[2] / "benchmarks/gpu.py"


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPT.parent)
    return importlib.import_module("gpu")


def script(*options):
    line, hidden = [sys.executable, SCRIPT, *options], os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(line, capture_output=True, text=True, env=hidden)


def test_every_command_and_every_file_of_gpu_tests_has_a_stage(gpu):
    commands = {each.callback.__name__ for each in app.registered_commands}
    assert {line.split()[0] for line in gpu.command_lines(tiny=False)} == commands
    needs = {stage.name: stage.needs for stage in gpu.test_stages(argparse.Namespace(tiny=False))}
    assert "diffusers" in needs["tests/devices/test_commands.py"]
    assert "diffusers" not in needs["tests/test_gpu.py"]


def test_a_stage_that_fails_dies_or_hangs_does_not_stop_the_next(gpu, tmp_path):
    stages = [
        gpu.Stage("fails", partial(int, "a | b"), 60),
        gpu.Stage("dies", partial(os._exit, 1), 60),
        gpu.Stage("starts", dict, 60),
        gpu.Stage("hangs", partial(time.sleep, 60), 0.1),
        gpu.Stage("lacks", dict, 60, needs=("pytest", "no_such_package")),
        gpu.Stage("works", partial(dict, images_a_second=1234.5), 60),
    ]
    worker = gpu.Worker(str(tmp_path), tmp_path / "log")
    try:
        rows = [worker.run(stage, 60) for stage in stages] + [worker.run(stages[-1], 0)]
    finally:
        worker.stop()
    results = ["failed", "failed", "passed", "timed out", "skipped", "passed", "timed out"]
    assert [row.result for row in rows] == results
    assert rows[3].seconds < 10 and rows[4].detail == "needs no_such_package"
    assert gpu.line_of(rows[0]).endswith("'a \\| b' |")
    assert gpu.line_of(rows[5]).endswith("| images a second 1,234 |")
    assert "Traceback" in (tmp_path / "log").read_text()


@pytest.mark.slow
def test_it_says_when_there_is_no_card(tmp_path):
    done = script("--out", tmp_path / "table.md")
    assert done.returncode == 2 and "finds no CUDA card" in done.stderr
    assert not (tmp_path / "table.md").exists()


@pytest.mark.slow
def test_every_stage_runs_on_the_cpu(tmp_path):
    done = script("--device", "cpu", "--tiny", "--out", tmp_path / "table.md")
    assert done.returncode == 0, done.stdout + done.stderr
    title, _, _, _, *rows = (tmp_path / "table.md").read_text().splitlines()
    assert title.startswith("# The CPU") and "training over diffusers" in rows[-1]
    for row in rows:
        assert ("| skipped |" if row.startswith("| `tests/") else "| passed |") in row
