import numpy as np
import pytest
import torch
from scipy import stats

from undiffuse.core import counters


@pytest.mark.parametrize("array", [np.array, torch.tensor])
def test_the_bits_are_those_of_splitmix64(array):
    """The expected numbers are the first of the reference generator, for the seed 1234567."""
    bits = counters.hashed(array([1234567]), array([1, 2, 3]))
    expected = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert [value % 2**64 for value in bits.tolist()] == expected


def test_normals_are_the_quantiles_of_the_uniforms_and_independent():
    streams, like = counters.streams_of([0], np.arange(300)), torch.empty(300, 20, 15)
    noise = counters.normals(torch.from_numpy(streams), 7, like).flatten(1)
    np.testing.assert_allclose(noise, stats.norm.ppf(counters.uniforms(streams, 7, 300)), atol=1e-6)
    assert stats.kstest(noise.flatten(), "norm").pvalue > 0.01
    # Any correlation of items or of counters would pass the edge of Marchenko and Pastur's law.
    assert torch.linalg.matrix_norm(noise, 2) / 300**0.5 == pytest.approx(2, rel=0.03)
