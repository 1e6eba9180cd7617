import pytest
import torch

from undiffuse.core import Condition, Draws, Prediction
from undiffuse.kinds.photo.loss import Perceptual


@pytest.mark.parametrize(("sigma", "weight"), [(2.0, 1.25), (0.01, 7.25)])
def test_features_count_late_in_a_run_and_only_for_items_that_have_a_vector(sigma, weight):
    """The estimate is at right angles to the item, and in the second layer opposite to it."""
    clean = torch.tensor([1.0, 0.0]).expand(2, 2)[..., None]
    objective = Perceptual(
        lambda x, level, condition: Prediction(clean.flip(1), x),
        lambda quantile: torch.full_like(quantile, sigma),
        lambda x: [3 * x, x - 0.5],
    )
    condition = Condition.of(vector=torch.ones(2, 1)).without(vector=torch.tensor([False, True]))
    early, late = (objective(clean, condition, Draws([0], range(2), 2), p) for p in (0.1, 0.9))
    assert early.tolist() == pytest.approx([weight, weight])
    assert late.tolist() == pytest.approx([weight + 1 + 2, weight])
