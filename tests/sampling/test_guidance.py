import pytest
import torch
from torch.testing import assert_close

from undiffuse.core import Level
from undiffuse.sampling import Autoguided, ClassifierFree, Limited

LABELS = torch.tensor([0, 2, 1])
LEVEL = Level.of(1.0, torch.tensor([0.5, 1.0, 3.0]).double())


@pytest.fixture
def x():
    return torch.randn(3, 2).double()


def test_classifier_free_guidance_adds_the_classifiers_gradient(mixture, x):
    """The guided score is that of p(x) p(label | x)^weight."""

    def tilted(x):
        joint = mixture._components(x, LEVEL)[0]
        return (joint.logsumexp(1) + 2.5 * joint.log_softmax(1)[range(3), LABELS]).sum()

    guided = ClassifierFree(mixture, 2.5)(x, LEVEL, LABELS)
    assert_close(guided.score(LEVEL), torch.func.grad(tilted)(x))
    assert_close(LEVEL.mix(*guided), x)


def test_autoguidance_divides_by_the_weak_density(mixture, gaussian, x):
    def tilted(x):
        return (3 * mixture.log_density(x, LEVEL) - 2 * gaussian.log_density(x, LEVEL)).sum()

    guided = Autoguided(mixture, gaussian, 3)(x, LEVEL)
    assert_close(guided.score(LEVEL), torch.func.grad(tilted)(x))
    assert_close(LEVEL.mix(*guided), x)


def test_an_interval_guides_only_inside(mixture, gaussian, x):
    limited, inside = Limited(gaussian, mixture, (0.8, 2)), torch.tensor([[False], [True], [False]])
    assert_close(
        limited(x, LEVEL).clean, gaussian(x, LEVEL).clean.where(inside, mixture(x, LEVEL).clean)
    )
    for sigma, expected in ((0.5, mixture), (1.0, gaussian), (3.0, mixture)):
        assert_close(limited(x, Level.of(1.0, sigma)), expected(x, Level.of(1.0, sigma)))
