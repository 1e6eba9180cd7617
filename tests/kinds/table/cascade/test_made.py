import itertools

import numpy as np
import pytest
import torch

from undiffuse.kinds.table.cascade.made import FORBIDDEN, MADE, Factor, Variable, sum_embeddings

SIZES = (3, 2, 4)
EVERY = torch.tensor([*itertools.product(*map(range, SIZES))])
ALL, NONE = torch.ones_like(EVERY, dtype=torch.bool), torch.zeros_like(EVERY, dtype=torch.bool)


@pytest.fixture
def chain():
    torch.manual_seed(0)
    variables = [Variable(torch.rand(k).softmax(0), torch.ones(k)) for k in SIZES]
    variables[2] = variables[2]._replace(features=torch.randn(4, 2))
    table = torch.zeros(3, 4)
    table[0, 1] = FORBIDDEN
    chain = MADE(variables, [Factor(0, 2, table)], 12).requires_grad_(False)
    for weights in chain.parameters():
        weights.normal_(std=0.25)
    return chain


def joint(chain, told=NONE):
    scores = chain(EVERY, ALL, told).gather(1, EVERY + chain.starts)
    return (scores * ~told).sum(1).exp()


def test_the_probabilities_add_up_to_one_whatever_is_told(chain):
    assert joint(chain).sum() == pytest.approx(1, abs=1e-5)
    assert not joint(chain)[(EVERY[:, 0] == 0) & (EVERY[:, 2] == 1)].any()
    given_last = joint(chain, ALL & torch.tensor([False, False, True])).reshape(6, 4)
    torch.testing.assert_close(given_last.sum(0), torch.ones(4))
    assert not given_last[:2, 1].any() and (given_last[:, 0] - given_last[:, 2]).abs().max() > 0.01


@pytest.mark.parametrize("told", [NONE, ALL & torch.tensor([False, True, False])])
def test_drawing_unit_by_unit_gives_those_probabilities(chain, told):
    count = 40_000
    states = torch.ones(count, 3, dtype=torch.long)
    drawn = chain.draw(states, told[:1].expand(count, 3), torch.rand(count, 3), {})
    shares = (drawn.states[:, None] == EVERY).all(2).float().mean(0)
    expected = joint(chain, told) * ((EVERY == 1) | ~told).all(1)
    torch.testing.assert_close(shares, expected, atol=0.007, rtol=0)
    for state in range(3):  # What is left of a uniform is uniform, whichever state it chose.
        left = drawn.leftover[drawn.states[:, 0] == state, 0]
        np.testing.assert_allclose(np.quantile(left, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.03)


def test_a_draw_knows_its_probability_and_keeps_to_a_tilt(chain):
    torch.testing.assert_close(chain.log_probability(EVERY).sum(1).exp(), joint(chain))
    drawn = chain.draw(EVERY, NONE, torch.rand(EVERY.shape), {})
    torch.testing.assert_close(drawn.log_probability, chain.log_probability(drawn.states))
    tilted = chain.draw(EVERY, NONE, torch.rand(EVERY.shape), {2: torch.tensor([0, -99, -99, 0])})
    assert set(tilted.states[:, 2].tolist()) == {0, 3}


def test_rows_are_summed_by_their_weights():
    table, rows = torch.randn(7, 3), torch.tensor([[0, 4], [2, 6]])
    weights = torch.tensor([[True, False], [True, True]])
    torch.testing.assert_close(
        sum_embeddings(table, rows, weights), torch.stack([table[0], table[2] + table[6]])
    )


def test_each_variable_given_the_rest_is_as_if_it_alone_were_not_told(chain):
    alone = [slice(place, place + 1) for place in range(len(SIZES))]
    for place, logs in enumerate(chain.conditionals(EVERY, ALL, alone)):
        told = ALL & (torch.arange(len(SIZES)) != place)
        torch.testing.assert_close(logs, chain(EVERY, told, told)[:, chain.spans[place]])
