import pytest
import torch
from safetensors.torch import load, save
from torch import nn
from torch.testing import assert_close

from undiffuse import InputError
from undiffuse.core import Level, Preconditioned
from undiffuse.training import EMA


def follow(average, layer, values):
    for value in values:
        nn.init.constant_(layer.weight, value)
        average.update()
    return average.module.weight.item()


def test_update_i_counts_as_the_increment_of_its_power():
    layer, values = nn.Linear(1, 1).double(), torch.randn(30).double()
    weights = (torch.arange(31).double() / 30).pow(4).diff()
    assert follow(EMA(layer, gamma=3), layer, values) == pytest.approx(weights @ values)


def test_a_decay_caps_the_memory():
    layer = nn.Linear(1, 1)
    assert follow(EMA(layer, decay=0.9), layer, [0] * 500 + [1] * 7) == pytest.approx(1 - 0.9**7)


def test_a_restored_average_goes_on_as_if_it_had_never_stopped():
    layer, values = nn.Linear(1, 1), torch.randn(80).tolist()
    whole, restored = EMA(layer), EMA(layer)
    follow(whole, layer, values[:70])
    restored.load_state_dict(load(save(whole.state_dict())))
    assert follow(restored, layer, values[70:]) == follow(whole, layer, values[70:])


def test_inside_another_module_it_is_frozen_has_no_dropout_and_copies_buffers():
    source = nn.Sequential(nn.BatchNorm1d(2), nn.Dropout())
    parent = nn.ModuleDict({"source": source, "ema": EMA(source)}).double().train()
    x = torch.randn(8, 2).double() + 3
    source(x)
    parent["ema"].update()
    assert not any(weight.requires_grad for weight in parent["ema"].parameters())
    assert_close(parent["ema"](x), source.eval()(x))


def test_half_precision_weights_are_averaged_in_float32():
    layer = nn.Linear(1, 1).bfloat16()
    mean = follow(EMA(layer, gamma=0), layer, [1] * 990 + [2] * 10)
    assert mean == pytest.approx(1.01, abs=1e-5)


def test_a_decay_in_the_place_of_gamma_is_refused():
    with pytest.raises(InputError, match=r"decay=0\.999"):
        EMA(nn.Linear(1, 1), 0.999)


def test_the_average_of_a_half_network_takes_the_same_half_condition():
    class Network(nn.Linear):
        def forward(self, x, time, tokens):
            return x + super().forward(tokens)

    head = Preconditioned(Network(3, 2)).bfloat16()
    call = torch.randn(8, 2), Level.unit(1.0), torch.randn(8, 3).bfloat16()
    average = EMA(head)
    average.update()
    assert_close(average(*call), head(*call), atol=0.03, rtol=0)
