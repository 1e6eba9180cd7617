"""Networks and batches are sized by the card, the count of cards and the time."""

from itertools import pairwise, product

import numpy as np
import pytest
import torch

import undiffuse
from undiffuse.backbones import BACKBONES, Demand
from undiffuse.backbones.sizing import Allowance
from undiffuse.jobs.train import training
from undiffuse.parts.batches import memory
from undiffuse.parts.layout import Layout
from undiffuse.runtime.cards import card_speed
from undiffuse.runtime.devices import pick_precision
from undiffuse.runtime.processes import team
from undiffuse.settings import Training

from .simulator import HARDWARE, Hardware, simulated

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
CUDA, IMAGE = torch.device("cuda"), Layout(3, (32, 32))
CARDS = ["gtx1080", "t4", "a100", "h200"]  # From the slowest.
COUNTS, MINUTES = (1, 2, 3, 4, 8, 64), (0.5, 2, 14, 16, 60, 600)
IMAGES = np.random.default_rng(0).integers(0, 256, (40, 4, 4), np.uint8)


def sizes(settings, network="unet", layout=IMAGE, batch_size=None):
    """Return the multiplications allowed, the width and the batch size, for ample data."""
    allowance = Allowance(settings, CUDA, pick_precision("auto", CUDA))
    batch_size = batch_size or allowance.batch_size(layout)
    allowed = allowance.multiplications(batch_size)
    design = BACKBONES[network].design(Demand(layout, 10**7, 10**11, allowed))
    return allowed, design.get("width") or design["widths"][0], batch_size


@pytest.mark.parametrize("batch_size", [None, 256])
@pytest.mark.parametrize(
    ("network", "layout"),
    [("unet", IMAGE), ("unet", Layout(3, (256, 256))), ("transformer", IMAGE)],
)
def test_more_hardware_or_time_never_gives_less(network, layout, batch_size, monkeypatch):
    found = []
    for card in CARDS:
        with simulated(card):
            for count, minutes in product(COUNTS, MINUTES):
                monkeypatch.setattr(team, "size", count)
                found.append(sizes(Training(minutes=minutes), network, layout, batch_size))
    found = np.reshape(found, (len(CARDS), len(COUNTS), len(MINUTES), 3))
    for axis in range(3):
        gains = np.diff(found, axis=axis)
        assert (gains >= 0).all() and gains[..., 1].any()


def test_a_slightly_better_card_never_gives_less(monkeypatch):
    found = {}
    for multiprocessors, gibibytes in product(range(4, 200, 7), (4, 16, 80)):
        monkeypatch.setitem(HARDWARE, "x", Hardware("cuda", (), (9, 0), multiprocessors, gibibytes))
        with simulated("x"):
            found.setdefault(gibibytes, []).append(sizes(Training(minutes=60)))
    table = np.array(list(found.values()))
    assert (np.diff(table, axis=0) >= 0).all() and (np.diff(table, axis=1) >= 0).all()
    assert table[0, -1, 1] < table[-1, -1, 1]  # Memory limits the fastest card's network.


def test_eight_cards_give_four_times_the_network_and_twice_the_batch(monkeypatch):
    with simulated("a100"):
        timed, counted = Training(minutes=10), Training(iterations=5000)
        one, alone = sizes(timed), sizes(counted)
        monkeypatch.setattr(team, "size", 8)
        assert np.divide(sizes(timed), one) == pytest.approx([4, 2, 2])
        assert sizes(counted) == alone  # Such a run gives the result of one process.


def test_an_h200s_nominal_speed_is_near_its_measured_one():
    with simulated("h200"):
        speed = Allowance(Training(), CUDA, torch.bfloat16).speed
    assert 0.9 < speed / (0.14 * 989e12) <= 1  # The lowest utilisation in docs/benchmarks.md.


def test_tensor_cores_count_only_for_the_types_that_they_have():
    def gains(card):
        with simulated(card):
            plain = card_speed(CUDA, torch.float32)
            return [card_speed(CUDA, each) > plain for each in (torch.float16, torch.bfloat16)]

    assert [gains(card) for card in CARDS[:3]] == [[False, False], [True, False], [True, True]]


def test_a_network_of_a_given_size_keeps_its_batch_on_a_faster_card():
    def batch_size(card, **settings):
        with simulated(card):
            return training(IMAGES, None, Training(width=8, **settings)).task.batch_size

    assert batch_size("gtx1080") < batch_size("h200")
    assert batch_size("h200", network="unet-large") == batch_size("gtx1080")


def test_the_default_batch_is_halved_until_it_fits(monkeypatch):
    def batch_size(kibibytes, **settings):
        monkeypatch.setattr(memory, "card_memory", lambda device: kibibytes * 2**10)
        return training(IMAGES, None, Training(width=8, **settings)).task.batch_size

    with simulated("gtx1080"):
        found = [batch_size(kibibytes) for kibibytes in (1, 600, 1200, 2**20)]
        assert found[0] == memory.FEWEST and found[-1] == 128
        assert all(less < more for less, more in pairwise(found))
        assert batch_size(600, accumulate=2) == 2 * found[1]
        assert batch_size(1, batch_size=100) == 100


@pytest.mark.slow
def test_a_run_resumed_on_other_hardware_keeps_its_network_and_batch(tmp_path, monkeypatch):
    monkeypatch.setattr("undiffuse.jobs.journal.Journal.preview", lambda *arguments: None)
    data = np.random.default_rng(0).normal(size=(500, 2))
    settings = {"iterations": 3, "checkpoint_seconds": 1e-9, "precision": "float32"}
    with simulated("t4"), monkeypatch.context() as small:
        small.setattr(memory, "card_memory", lambda device: 1)
        run = training(data, tmp_path, Training(**settings))
        steps = iter(run)
        next(steps)
        steps.close()
    with simulated("h200"):
        resumed = undiffuse.train(data, tmp_path, resume=True, **settings).config
        fresh = training(data, None, Training(**settings)).state.model.config
    assert resumed.network == run.state.model.config.network != fresh.network
    assert resumed.training["batch_size"] == memory.FEWEST
