import pytest
import torch

from undiffuse.core import Level
from undiffuse.heads.direct import REST, Direct
from undiffuse.oracles import Gaussian


@pytest.mark.parametrize(("alpha", "sigma"), [(1, 0), (1, 0.05), (0.6, 0.8), (1, 30), (0, 1)])
def test_it_is_the_exact_denoiser_of_a_narrow_gaussian_around_the_network(alpha, sigma):
    mean = torch.tensor([0.5, -2.0], dtype=torch.float64)
    head, level = Direct(lambda x, time: mean.expand_as(x)), Level.of(alpha, sigma)
    x = torch.randn(5, 2, dtype=torch.float64)
    exact = Gaussian(mean, REST**2 * torch.eye(2, dtype=torch.float64))
    torch.testing.assert_close(tuple(head(x, level)), tuple(exact(x, level)))
