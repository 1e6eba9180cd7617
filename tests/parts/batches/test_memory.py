"""Sizes that memory cannot hold are refused before it is taken, where Linux would kill instead."""

import os

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import undiffuse
from undiffuse import InputError
from undiffuse.core.heads import Preconditioned
from undiffuse.parts.batches import memory

pytestmark = pytest.mark.filterwarnings("ignore")


class Convolutions(nn.Sequential):
    def forward(self, x, time):
        return super().forward(x)


@pytest.fixture
def small_machine(monkeypatch):
    monkeypatch.setattr(memory, "capacity", lambda: 2**26)


def test_a_batch_is_measured_by_the_outputs_of_its_layers(small_machine):
    head = Preconditioned(Convolutions(nn.Conv1d(1, 62, 1), nn.Conv1d(62, 1, 1)))
    item = torch.zeros(1, 1, 16)  # With the outputs, that is (1 + 62 + 1) x 16 x 4 = 2^12 bytes.
    memory.require_for_batch(head, item, 2**14, backward=True)
    with pytest.raises(MemoryError):
        memory.require_for_batch(head, item, 2**14 + 1, backward=True)


def test_a_container_s_limit_counts(tmp_path, monkeypatch):
    (tmp_path / "none").write_text("max\n"), (tmp_path / "some").write_text("1000\n")
    monkeypatch.setattr(memory, "CONTAINER_LIMITS", [tmp_path / "none", tmp_path / "some"])
    assert memory.capacity() == 1000 or os.name == "nt"


def test_commands_name_the_flag_to_lower(command, blobs, small_machine):
    np.save("gaps.npy", np.tile([[100, np.nan]], (2000, 1)))
    np.save("points.npy", np.random.default_rng(0).normal(size=(50, 2)))
    for line, words in [
        (f"fill {blobs} gaps.npy --draws 1000000", "--draws must be from 1 to 10,000"),
        (f"fill {blobs} gaps.npy --draws 5000", "lower --draws 5000"),
        (f"sample {blobs} -n 500000 --batch-size 500000", "lower --batch-size 500000"),
        ("train points.npy --iterations 1 --batch-size 500000", "lower --batch-size 500000"),
    ]:
        status, _, errors = command(f"{line} -o out.npy")
        assert status == 2 and words in errors and not os.path.exists("out.npy")


def test_a_table_s_draws_and_batches_are_checked_too(rng, small_machine):
    table = pd.DataFrame({"x": rng.normal(size=400).round(2), "y": rng.choice(["a", "b"], 400)})
    model = undiffuse.train(table, iterations=1)
    with pytest.raises(InputError, match="lower `draws=5000`"):
        model.fill(table.assign(x=table.x.where(table.index > 0)), draws=5000)
    with pytest.raises(InputError, match="lower `batch_size=500000`"):
        undiffuse.train(table, iterations=1, batch_size=500_000)
