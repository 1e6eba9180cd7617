import pytest
import torch
from torch.testing import assert_close

from undiffuse.core import Condition, Level, Preconditioned
from undiffuse.nets import Transformer, UNet
from undiffuse.parts.batches.dropout import drop_out
from undiffuse.sampling import ClassifierFree

LEVEL = Level.unit(0.7)


def parts(count):
    label = torch.arange(count) % 2
    return {"label": label, "vector": torch.randn(count, 2), "grid": torch.randn(count, 1, 4)}


@pytest.mark.parametrize("network", [UNet, Transformer])
def test_each_part_acts_and_one_that_is_absent_is_as_one_left_out(network, randomised):
    head = Preconditioned(randomised(network(1, [4], classes=2, vector=3, extra=2)))
    x, given = torch.randn(3, 1, 4), parts(3)
    whole = head(x, LEVEL, Condition.of(**given)).clean
    for name in given:
        partial = Condition.of(**given).without(**{name: torch.tensor([True, False, True])})
        left_out = Condition.of(**{k: v for k, v in given.items() if k != name})
        clean = head(x, LEVEL, partial).clean
        assert_close(clean[1], whole[1])
        assert_close(clean[::2], head(x, LEVEL, left_out).clean[::2])
        assert (clean[::2] - whole[::2]).abs().max() > 1e-3


@pytest.mark.parametrize("name", ["label", "vector", "grid"])
def test_guidance_of_a_condition_is_away_from_the_prediction_without_it(name, randomised):
    head = Preconditioned(randomised(UNet(1, [4], classes=2, vector=3, extra=2)))
    x, condition = torch.randn(3, 1, 4), Condition.of(**{name: parts(3)[name]})
    expected = 3 * head(x, LEVEL, condition).clean - 2 * head(x, LEVEL).clean
    assert_close(ClassifierFree(head, 3)(x, LEVEL, condition).clean, expected)


def test_dropout_shows_the_network_every_combination_of_parts():
    given = parts(40_000)
    alone = drop_out(Condition.of(label=given["label"]), lambda: torch.rand(40_000))
    assert alone.label.given.float().mean() == pytest.approx(0.9, abs=0.01)
    del given["grid"]
    both = drop_out(Condition.of(**given), lambda: torch.rand(40_000))
    shares = (2 * both.label.given + both.vector.given[:, 0]).bincount() / 40_000
    assert shares.tolist() == pytest.approx([0.109, 0.081, 0.081, 0.729], abs=0.01)
