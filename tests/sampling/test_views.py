import pytest
import torch
from torch.testing import assert_close

from undiffuse.core import Condition, Denoiser, Level, Prediction
from undiffuse.sampling.views import SelfEnsemble, views


class Product(Denoiser):
    def forward(self, x, level, condition=None):
        return Prediction.from_clean(x * condition.values("grid"), x, level)


@pytest.mark.parametrize(("shape", "told"), [((9,), 1), ((9, 12), 3), ((9, 12), 0), ((8, 9, 7), 4)])
def test_each_view_is_undone_and_takes_its_grid_along(shape, told):
    x, grid = torch.randn(2, 3, 2, *shape)
    viewed = SelfEnsemble(Product(), views(len(shape), told))
    assert_close(viewed(x, Level.of(1.0, 0.5), Condition.of(grid=grid)).clean, x * grid)


def test_a_picture_is_seen_under_all_its_symmetries_and_at_every_shift():
    transforms, shifts = zip(*views(2, 3), strict=True)
    assert len(set(transforms)) == len(set(shifts)) == 8
