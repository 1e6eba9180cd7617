"""What a callback is told, what it may do, and what it cannot change."""

import json
import signal

import numpy as np
import pytest
import torch
from torch import nn

import undiffuse
from undiffuse import InputError

from .cases import CASES, SIGNALS

SMALL = {"iterations": 12, "batch_size": 8, "precision": "float32"}
NARROW = SMALL | {"width": 8}


class WithDropout(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(8, 16), nn.Dropout(0.5), nn.Linear(16, 8))

    def forward(self, x, time):
        return self.layers(x)


def at(iteration, action):
    return lambda progress: action(progress) if progress.iteration == iteration else None


def test_training_reports_each_iteration_and_the_metrics_that_it_logs(tmp_path):
    seen = []
    undiffuse.train(SIGNALS, tmp_path, callback=seen.append, **NARROW)
    assert [(each.iteration, each.share) for each in seen] == [(i, i / 12) for i in range(1, 13)]
    assert all(isinstance(each, undiffuse.TrainingProgress) and each.loss > 0 for each in seen)
    logged = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[0])
    iteration, _ = logged.pop("iteration"), logged.pop("seconds")
    assert (seen[iteration - 2].metrics, seen[iteration - 1].metrics) == ({}, logged)


def test_a_callback_that_samples_and_reseeds_changes_no_weight():
    snapshots = []

    def meddle(progress):
        snapshots.append(progress.snapshot())
        snapshots[-1].sample(2, steps=2)
        torch.manual_seed(progress.iteration)
        torch.rand(3)

    watched = undiffuse.train(SIGNALS, network=WithDropout(), callback=meddle, **SMALL)
    assert watched.digest() == undiffuse.train(SIGNALS, network=WithDropout(), **SMALL).digest()
    assert len({snapshot.digest() for snapshot in snapshots}) == 12
    assert "5 iterations so far" in repr(snapshots[4])


def test_a_run_that_is_stopped_gives_and_saves_a_finished_model(tmp_path):
    model = undiffuse.train(SIGNALS, tmp_path, callback=at(5, lambda p: p.stop()), **NARROW)
    assert (model.config.training["iterations"], model.config.training["finished"]) == (5, True)
    assert undiffuse.train(SIGNALS, tmp_path, resume=True, **NARROW).digest() == model.digest()


def test_a_failing_callback_leaves_a_run_that_resumes_without_it(tmp_path):
    handler, settings = signal.getsignal(signal.SIGINT), NARROW | {"checkpoint_seconds": 1e-9}
    with pytest.raises(ZeroDivisionError) as kept:  # As a notebook keeps it, with its frames.
        undiffuse.train(SIGNALS, tmp_path, callback=at(5, lambda p: 1 / 0), **settings)
    assert kept.tb and signal.getsignal(signal.SIGINT) is handler
    seen = []
    how = {"resume": True, "progress": False, "callback": seen.append}
    resumed = undiffuse.train(SIGNALS, tmp_path, **how, **settings)
    assert seen[0].iteration == 6
    assert resumed.digest() == undiffuse.train(SIGNALS, **NARROW).digest()
    assert not {"progress", "callback"} & resumed.config.training["settings"].keys()


@pytest.fixture
def ctrl_c_works():
    """Install Python's handler of SIGINT, which a shell's background jobs start without."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


@pytest.mark.usefixtures("ctrl_c_works")
@pytest.mark.parametrize("folder", [False, True])
def test_ctrl_c_interrupts_and_hands_over_the_model_so_far(folder, tmp_path):
    press = at(5, lambda progress: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt) as raised:
        undiffuse.train(SIGNALS, tmp_path if folder else None, callback=press, **NARROW)
    model = raised.value.model
    assert model.config.training["iterations"] == 5 + folder  # It waits until it can save.
    assert np.isfinite(model.sample(2, steps=2)).all()
    if folder:
        assert undiffuse.load(tmp_path).digest() == model.digest()


GAPPY = CASES["table"].data.mask(np.eye(40, 2, dtype=bool))
CALLS = {
    "distill": lambda of, **k: undiffuse.distill(of("array"), method="kd", iterations=2, **k),
    "calibrate": lambda of, **k: undiffuse.calibrate(of("array"), 2, minutes=1e-4, **k),
    "evaluate": lambda of, **k: undiffuse.evaluate(of("array"), SIGNALS, n=8, steps=2, **k),
    "likelihood": lambda of, **k: of("array").likelihood(SIGNALS[:2], method="elbo", **k),
    "denoise": lambda of, **k: of("array").denoise(SIGNALS, noise_std=0.5, batch_size=16, **k),
    "fill": lambda of, **k: of("array").fill(SIGNALS[:2], np.arange(8) > 5, steps=2, **k),
    "fill a table": lambda of, **k: of("table").fill(GAPPY, steps=2, **k),
    "forecast": lambda of, **k: of("series").forecast(CASES["series"].data, steps=2, **k),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", CALLS)
def test_other_long_calls_report_from_start_to_end(name, model_of, blank_charts):
    seen = []
    CALLS[name](model_of, callback=seen.append)
    shares = [each.share for each in seen]
    assert shares == sorted(shares) and shares[-1] == 1
    assert all(isinstance(each, undiffuse.Progress) for each in seen)


def test_a_function_in_the_wrong_keyword_is_refused():
    with pytest.raises(InputError, match="A function goes in `callback`"):
        undiffuse.train(SIGNALS, progress=print)
    with pytest.raises(InputError, match="`callback` must be a function"):
        undiffuse.train(SIGNALS, callback=[print])
