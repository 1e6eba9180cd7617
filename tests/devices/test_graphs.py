"""The whole update as one graph: compiled on the CPU, and captured on a simulated or real card."""

from contextlib import closing, nullcontext
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounter
from torch.testing import assert_close

import undiffuse
from undiffuse.core import Condition, Draws
from undiffuse.jobs import run
from undiffuse.jobs.train import training
from undiffuse.nets import MLP
from undiffuse.runtime.devices import captured
from undiffuse.settings import Training
from undiffuse.training import EMA, Budget, LossScale, fit, graphs
from undiffuse.training.muon import optimisers
from undiffuse.training.update import Pace, Update

from .simulator import DeviceFault, simulated

NETWORKS = {"mlp": ((3,), 16), "unet": ((4, 4), 16), "transformer": ((4, 4), 32)}
no_fallback = pytest.mark.filterwarnings("error:Training goes on without")
cards = pytest.mark.parametrize("card", ["a100", pytest.param("real", marks=pytest.mark.gpu)])


def using(card):
    return nullcontext() if card == "real" else simulated(card)


@pytest.fixture(autouse=True)
def no_validation(monkeypatch):
    monkeypatch.setattr(run, "MEASUREMENTS", 1)


def prepared(network="mlp", **settings):
    shape, width = NETWORKS[network]
    data = np.random.default_rng(0).normal(size=(20, *shape))
    usual = {"iterations": 100, "batch_size": 4, "precision": "float32", "network": network}
    return training(data, None, Training(**usual | settings, width=width, labels=np.arange(20) % 2))


def learned(job):
    weights = [*job.task.denoiser.parameters(), *job.state.average.parameters()]
    return torch.cat([weight.detach().flatten().cpu() for weight in weights])


def change(job, updates):
    before = learned(job)
    with closing(iter(job)) as steps:
        for _ in range(updates):
            next(steps)
    return learned(job) - before


def gap(these, those):
    return (these - those).norm() / those.norm()


@pytest.mark.slow
@pytest.mark.skipif(
    not hasattr(torch._dynamo.config, "trace_autograd_ops"), reason="cannot trace a backward pass"
)
@pytest.mark.parametrize("network", NETWORKS)
def test_the_whole_update_compiles_once_to_one_graph(network):
    def changed(wrap):
        job = prepared(network, device="cpu")
        task, before = job.task, learned(job)
        update = Update(task.objective, task.optimisers, job.state.average, scale=LossScale())
        update(task.batches(0), Pace(0.0, 0.1, 1.0))  # It makes the optimisers' state.
        whole = wrap(lambda x, given, drawn, pace: update((x, given, graphs.Drawn(drawn)), pace))
        for i in range(1, 4):
            clean, condition, draws = task.batches(i)
            pace = Pace(*map(torch.tensor, (i / 10, i / 4, 1 / i)))
            whole(clean, condition, [draws.stratified(), draws.normal(clean)], pace)
        return learned(job) - before

    torch.compiler.reset()
    counter = CompileCounter()
    with torch._dynamo.config.patch(trace_autograd_ops=True):
        compiled = changed(lambda whole: torch.compile(whole, backend=counter, fullgraph=True))
    assert counter.frame_count == 1
    assert gap(compiled, changed(lambda whole: whole)) < 1e-3


@no_fallback
@cards
@pytest.mark.parametrize(
    ("network", "precision"),
    [
        ("mlp", "float32"),
        pytest.param("mlp", "float16", marks=pytest.mark.slow),
        pytest.param("unet", "float32", marks=pytest.mark.slow),
        pytest.param("transformer", "float32", marks=pytest.mark.slow),
    ],
)
def test_replays_train_as_plain_updates_do(card, network, precision):
    updates = 6 if precision == "float32" else 10  # The first few overflow.
    with using(card):
        graphed, plain = (prepared(network, precision=precision, compile=c) for c in (None, False))
        assert graphed.task.graph and not plain.task.graph
        assert gap(change(graphed, updates), change(plain, updates)) < 0.02


@no_fallback
@pytest.mark.slow
def test_a_run_that_resumes_among_replays_is_an_unbroken_one(tmp_path, rng):
    data = rng.normal(size=(20, 2))
    settings = {"iterations": 7, "width": 16, "batch_size": 4, "precision": "float32"}
    with simulated("a100"):
        change(training(data, tmp_path, Training(**settings, checkpoint_seconds=1e-9)), 4)
        with pytest.warns(UserWarning, match="Resuming after iteration 4"):
            resumed = undiffuse.train(data, tmp_path, resume=True, **settings)
        assert resumed.digest() == undiffuse.train(data, **settings).digest()


@no_fallback
def test_a_replay_leaves_few_kernels_to_launch():
    with simulated("a100") as machine, closing(iter(prepared())) as steps:
        counts = np.diff([next(steps) and machine.kernels.launches for _ in range(4)])
    assert counts[-1] < 25 and counts[0] > 200


@no_fallback
@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["auto", "float16"])
@pytest.mark.parametrize("network", NETWORKS)
def test_a_compiled_network_passes_the_check_within_the_graph(network, precision):
    assert change(prepared(network, precision=precision, compile=True), 20).isfinite().all()


@pytest.mark.parametrize(
    "settings",
    [{"objective": "consistency"}, {"accumulate": 2}, {"device": "cpu"}],
    ids=lambda settings: next(iter(settings)),
)
def test_other_runs_are_not_captured(settings):
    with simulated("a100"):
        assert not prepared(**settings).task.graph


class Regression(nn.Module):
    """A loss whose scale is whatever `quirk` makes of the batch and of the update's number."""

    def __init__(self, quirk):
        super().__init__()
        self.network, self.quirk = MLP(3, 16), quirk

    def begin(self, iteration, progress):
        self.iteration = iteration

    def forward(self, clean, condition, draws, progress):
        error = self.network(clean + draws.normal(clean), draws.uniform()) - clean
        return error.square().mean(1) * self.quirk(clean, self.iteration)


def regressed(quirk, graph, batch=lambda number, clean: clean):
    def batches(number):
        clean = batch(number, Draws([number], range(4), 4, device).normal(like))
        return clean, Condition(), Draws([number, 1], range(len(clean)), 4, device)

    torch.manual_seed(0)
    device = torch.device("cuda", 0)
    loss, like = Regression(quirk).to(device), torch.zeros(4, 3, device=device)
    steppers, average = optimisers(loss, None, torch.float32), EMA(loss)
    *_, step = fit(loss, batches, steppers, average, Budget(6), graph=graph)
    torch.rand(1, device=device)  # A failed capture must leave the generator usable.
    states = [loss.state_dict(), average.module.state_dict()]
    states += [moments for each in steppers for moments in each.state.values()]
    return step.skipped, [x.cpu() for state in states for x in state.values()]


def never_captured(quirk):
    with mock.patch.object(graphs.Graphed, "_capturing", graphs.Graphed._plain):
        return regressed(quirk, graph=True)


@cards
@pytest.mark.parametrize(
    ("quirk", "reason"),
    [
        (lambda clean, iteration: float(clean.std()), "the capture failed"),
        (lambda clean, iteration: 1 + iteration, "differs from the plain one"),
    ],
    ids=["waits", "counts"],
)
def test_a_graph_that_fails_or_differs_leaves_no_trace(card, quirk, reason):
    with using(card):
        with pytest.warns(UserWarning, match=reason):
            fallen = regressed(quirk, graph=True)
        assert_close(fallen, never_captured(quirk), rtol=0, atol=0)


@pytest.mark.parametrize("ended", [False, True])
def test_a_failed_capture_releases_its_pool_unless_pytorch_has_ended_it(ended, monkeypatch):
    end, release = mock.Mock(side_effect=RuntimeError if ended else None), mock.Mock()
    monkeypatch.setattr(torch._C, "_cuda_endAllocateToPool", end, raising=False)
    monkeypatch.setattr(torch._C, "_cuda_releasePool", release, raising=False)
    with simulated("a100") as machine, pytest.raises(DeviceFault):
        x = torch.ones(2, device=machine.device)
        captured(lambda: x * float(x.sum()), machine.device)
    assert (end.call_count, release.call_count) == (1, not ended)


@pytest.mark.gpu
def test_cached_memory_can_be_freed_after_a_failed_capture():
    x = torch.ones(2, device="cuda")
    with pytest.raises(RuntimeError):
        captured(lambda: x * float(x.sum()), x.device)
    x.new_empty(2**26)
    cached = torch.cuda.memory_reserved()
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() < cached


def test_a_replay_that_fails_midway_leaves_no_trace(monkeypatch):
    def failing(work, device):
        def replay():
            work()
            raise torch.OutOfMemoryError("No memory is left.")

        return replay

    monkeypatch.setattr(graphs, "captured", failing)
    with simulated("a100"):
        with pytest.warns(UserWarning, match="No memory"):
            fallen = regressed(lambda *_: 1, graph=True)
        assert_close(fallen, never_captured(lambda *_: 1), rtol=0, atol=0)


def test_a_skipped_batch_does_not_pass_for_a_check():
    def spoiled(number, clean):
        return clean / 0 if number == 2 else clean

    with simulated("a100"), pytest.warns(UserWarning, match="differs"):
        regressed(lambda clean, iteration: 1 + iteration, True, spoiled)


@no_fallback
@cards
def test_a_graph_skips_a_bad_batch_and_leaves_one_of_another_size_to_the_plain_path(card):
    def odd(number, clean):
        return {3: clean / 0, 4: clean[:1]}.get(number, clean)

    with using(card):
        graphed, plain = (regressed(lambda *_: 1, graph, odd) for graph in (True, False))
        assert graphed[0] == 1
        assert_close(graphed, plain, rtol=0, atol=1e-3)
