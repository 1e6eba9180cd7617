"""Two real processes on loopback, against one at the same global batch."""

import json
import os
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import undiffuse

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::UserWarning"),
    pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and a named loopback"),
]
SCRIPT = Path(__file__).with_name("team.py")
team = runpy.run_path(str(SCRIPT))


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    undiffuse.train(team["POINTS"], folder / "teacher", iterations=30, width=16)
    np.save(folder / "points.npy", team["POINTS"])
    builders = runpy.run_path(str(SCRIPT.parents[1] / "pretrained/conftest.py"))["BUILDERS"]
    builders["sd1"]().save_pretrained(folder / "pipeline")
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    line = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    )
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "CUDA_VISIBLE_DEVICES": ""}
    environment["PYTHONWARNINGS"] = "error::FutureWarning"
    subprocess.run(
        [sys.executable, *line.split(), SCRIPT],
        cwd=folder,
        env=environment,
        check=True,
        timeout=300,
    )
    return folder


@pytest.fixture(autouse=True)
def inside(outcome, command, monkeypatch):
    monkeypatch.chdir(outcome)


@pytest.mark.parametrize("case", team["CASES"])
def test_ranks_stay_equal_and_match_one_process_with_or_without_accumulation(case):
    first, second = (np.load(f"weights{rank}.npz")[case] for rank in (0, 1))
    np.testing.assert_array_equal(first, second)
    alone, accumulated = (team["weights"](team["make"](case, accumulate=n)) for n in (1, 3))
    moved = np.linalg.norm(
        alone - team["weights"](team["make"](case, learning_rate=1e-12, iterations=1))
    )
    assert max(np.linalg.norm(first - alone), np.linalg.norm(accumulated - alone)) < 0.01 * moved


def test_time_and_signals_end_all_ranks_together_and_one_process_resumes():
    first, second = (json.loads(Path(f"facts{rank}.json").read_text()) for rank in (0, 1))
    assert first == second and "after iteration 3" in first["stopped"]
    assert undiffuse.load("timed").config.training["iterations"] == first["timed"]
    resumed, whole = (team["weights"](team["make"]("edm", *how)) for how in (("stopped", True), ()))
    np.testing.assert_allclose(resumed, whole, atol=1e-4)


def test_sampling_and_scoring_give_what_one_process_gives(command):
    for line in team["COMMANDS"]:
        assert command(line.format("one") + " --device cpu")[0] == 0
    np.testing.assert_array_equal(np.load("one.npy"), np.load("two.npy"))
    assert Path("one.csv").read_text() == Path("two.csv").read_text()
