import torch
from scipy import stats

from undiffuse.core import Draws


def test_an_item_gets_the_same_numbers_in_any_company():
    whole, part = Draws([3], range(40), 8), Draws([3], range(13, 27), 8)
    for _ in range(2):
        assert whole.normal(torch.empty(40, 5))[13:27].equal(part.normal(torch.empty(14, 5)))
        assert whole.stratified()[13:27].equal(part.stratified())


def test_blocks_keys_and_successive_draws_are_independent_normals():
    like, first, second = torch.empty(500, 4), Draws([0], range(500), 2), Draws([1], range(500), 2)
    values = torch.cat([first.normal(like), first.normal(like), second.normal(like)])
    assert len(values.unique(dim=0)) == 1500
    assert stats.kstest(values.flatten(), "norm").pvalue > 0.01


def test_stratified_draws_fill_every_stratum():
    assert (Draws([0], range(64), 64).stratified() * 64).long().tolist() == list(range(64))
