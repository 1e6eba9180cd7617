"""Going on from a model's weights never leaves one of them random."""

import pytest
import torch
from torch import nn

import undiffuse
from undiffuse import InputError

QUICK = {"iterations": 1, "batch_size": 4}


class Network(nn.Module):
    def __init__(self, wrapped=False):
        super().__init__()
        self.layer = nn.Sequential(nn.Linear(2, 2)) if wrapped else nn.Linear(2, 2)

    def forward(self, x, time):
        return self.layer(x)


def test_a_weight_under_another_name_is_named(rng):
    data = rng.normal(size=(20, 2))
    model = undiffuse.train(data, network=Network(), **QUICK)
    with pytest.raises(InputError, match=r"named '.*layer\.0\.weight'.* lacks, '.*layer\.weight'"):
        undiffuse.train(data, init=model, network=Network(wrapped=True), **QUICK)
    tuned = undiffuse.train(data, init=model, network=Network(), learning_rate=1e-9, **QUICK)
    torch.testing.assert_close(tuned.denoiser.learned(), model.denoiser.learned())
