"""The head of format 1, which few-step objectives also train."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch

import undiffuse
from undiffuse.core import Level, Spectrum
from undiffuse.kinds.table.generation import RowGeneration
from undiffuse.kinds.table.layout import RowLayout
from undiffuse.kinds.table.onehot.balancing import balance
from undiffuse.kinds.table.onehot.head import HOT, OneHotHead, feature_count
from undiffuse.nets import MLP
from undiffuse.settings import Sampling

OLD = Path(__file__).parents[3] / "storage" / "format-1" / "columns"


def test_an_untrained_head_is_the_exact_posterior_of_independent_columns():
    layout = RowLayout(3, slices=(2,))
    network = MLP(3, 16, inputs=feature_count(layout))
    head = OneHotHead(network, (0.01, 20), Spectrum(), layout, [[0.75, 0.25]])
    x, level = torch.randn(50, 3), Level.unit(1.3)
    squares = torch.cdist(x[:, 1:], level.alpha * HOT * torch.eye(2)).square()
    exact = (torch.tensor([0.75, 0.25]).log() - squares / (2 * level.sigma**2)).softmax(1)
    expected = torch.cat([level.alpha * x[:, :1], HOT * exact], 1).float()
    torch.testing.assert_close(head(x, level).clean, expected)


def test_balancing_takes_back_a_bias_in_the_shares():
    model = undiffuse.load(OLD)
    head, start = model.denoiser, model.codec.layout.numbers

    def error():
        rows = RowGeneration(model, Sampling(seed=5)).encoded(range(4000))
        return float((rows[:, start].mean() / HOT - head.shares[0]).abs())

    head.network.leave.bias[start] += 1
    assert error() > 0.1
    balance(model, 1_500_000, lambda number: RowGeneration(model, Sampling(seed=number)))
    assert error() < 0.04


def test_an_old_model_takes_sets_and_goes_on_training():
    model = undiffuse.load(OLD)
    assert set(model.sample(60, given="kind=a|c").kind) == {"a", "c"}
    further = undiffuse.train(model.sample(60), init=model, iterations=2, holdout=0)
    assert further.info()["head"] == "mixed" and len(further.sample(3)) == 3


def test_a_few_step_generator_keeps_rules_too(rng):
    low, more = rng.integers(0, 500, (2, 200))
    table = pd.DataFrame({"a": low, "b": more, "total": low + more})
    rows = undiffuse.train(table, objective="meanflow", iterations=2, width=16).sample(500)
    np.testing.assert_array_equal(rows.a + rows.b, rows.total)
