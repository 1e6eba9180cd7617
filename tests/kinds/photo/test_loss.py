import pytest
import torch

from undiffuse.core import Condition, Draws, Prediction
from undiffuse.kinds.photo.loss import Perceptual, shifted


@pytest.mark.parametrize(("sigma", "weight"), [(2.0, 1.25), (0.01, 7.25)])
def test_features_count_late_in_a_run_and_only_for_items_that_have_a_vector(sigma, weight):
    """The estimate is at right angles to the item, and in the second layer opposite to it."""
    clean = torch.tensor([1.0, 0.0]).expand(2, 2)[..., None, None]
    objective = Perceptual(
        lambda x, level, condition: Prediction(clean.flip(1), x),
        lambda quantile: torch.full_like(quantile, sigma),
        lambda x: [3 * x, x - 0.5],
    )
    condition = Condition.of(vector=torch.ones(2, 1)).without(vector=torch.tensor([False, True]))
    early, late = (objective(clean, condition, Draws([0], range(2), 2), p) for p in (0.1, 0.9))
    assert early.tolist() == pytest.approx([weight, weight])
    assert late.tolist() == pytest.approx([weight + 1 + 2, weight])


def test_each_image_moves_by_its_own_offset_and_repeats_its_edges():
    images = torch.arange(6.0).view(2, 3).expand(2, 1, 2, 3)
    moved = shifted(images, torch.tensor([[1, 0], [0, -2]]))
    assert moved[:, 0].tolist() == [[[0, 1, 2], [0, 1, 2]], [[2, 2, 2], [5, 5, 5]]]


def test_features_see_estimate_and_target_alike_at_every_phase_of_their_strides():
    ramp, seen = torch.arange(81.0).view(9, 9).expand(400, 1, 9, 9), []
    objective = Perceptual(
        lambda x, level, condition: Prediction(ramp, x),
        torch.ones_like,
        lambda x: seen.append(x[:, 0, 4, 4].long()) or [x],
    )
    objective(ramp, Condition.of(vector=torch.ones(400, 1)), Draws([0], range(400), 400), 1.0)
    assert seen[0].equal(seen[1])
    assert len({(place // 9 % 4, place % 9 % 4) for place in seen[0].tolist()}) == 16
