import pytest
import torch

from undiffuse.core import Condition
from undiffuse.kinds.photo.alignment import Aligned


def test_the_term_is_the_angle_to_the_features_and_fades():
    """The hidden layer is the item itself. The features of the second item are its opposite."""
    layer, clean = torch.nn.Identity(), torch.randn(2, 3, 4, 4)
    clean -= clean.mean((2, 3), keepdim=True)
    objective = Aligned(lambda x, *rest: 7 + 0 * layer(x).sum((1, 2, 3)), layer, 3, 3)
    objective.linear.data = torch.eye(3)
    condition = Condition.of(features=torch.stack([5 * clean[0], -clean[1]]))
    losses = [objective(clean, condition, None, progress).tolist() for progress in (0, 0.75)]
    assert losses == [pytest.approx([7, 8]), pytest.approx([7, 7.25])]
    assert not layer._forward_hooks
