import threading

import numpy as np
import pytest
import torch

import undiffuse
from undiffuse.core import Condition
from undiffuse.kinds.array.training_set import ArraySet
from undiffuse.parts.batches.ahead import ReadAhead
from undiffuse.parts.batches.augmentation import Mirror, Reframing, Symmetries
from undiffuse.runtime.processes import team
from undiffuse.settings import Training


@pytest.mark.parametrize("augmentation", [Mirror(), Reframing(), Symmetries((6, 6))])
def test_the_zero_transform_changes_nothing_and_is_drawn_often(augmentation, rng):
    x = torch.randn(3, 2, 6, 6)
    torch.testing.assert_close(augmentation.apply(x, torch.zeros(3, augmentation.size)), x)
    assert 0.2 < (~augmentation.draw(2000, rng).any(1)).mean() < 0.6


def test_a_closer_view_of_a_parabola_is_the_parabola_at_the_stated_places():
    """Keys's kernel is exact for quadratics, away from the edges."""
    down, across = ((torch.arange(n) + 0.5) / n * 2 - 1 for n in (40, 30))
    x = (down[:, None] ** 2 + 3 * across)[None, None]
    seen = Reframing().apply(x, torch.tensor([[1, 1, 0.3, -0.45]]))[0, 0]
    expected = (down[:, None] / 2**0.5 + 0.1) ** 2 + 3 * (-across / 2**0.5 - 0.15)
    torch.testing.assert_close(seen, expected, atol=1e-4, rtol=0)


def test_a_closer_view_stays_inside_the_picture(rng):
    _, zoom, *shifts = Reframing().draw(5000, rng).T
    assert 0.98 < (2 ** (-zoom / 2) + np.abs(shifts) / 3)[:, zoom > 0.5].max() <= 1


def test_symmetries_move_an_aligned_grid_with_its_item():
    x = torch.randn(2, 1, 4, 4)
    transforms = torch.tensor([[1.0, 0, 1], [0, 1, 0]])
    moved, condition = Symmetries((4, 4))(x, Condition.of(grid=2 * x), transforms)
    assert moved.equal(torch.stack([x[0].flip(1).mT, x[1].flip(2)]))
    assert condition.grid.values.equal(2 * moved) and condition.transform.values.equal(transforms)
    assert [Symmetries(shape).size for shape in [(5,), (4, 5), (3, 4, 4)]] == [1, 2, 4]


@pytest.mark.slow
def test_augmentation_does_not_leak_into_samples(rng):
    """Every signal rises. A quarter of those trained on were mirrored, and fell."""
    signals = np.linspace(-1, 1, 8) + rng.normal(0, 0.1, (200, 8))
    settings = {"channel_axis": "none", "width": 16, "iterations": 250}
    model = undiffuse.train(signals, augment=True, **settings)
    samples = model.sample(200, steps=10)
    assert (samples[:, -1] > samples[:, 0]).mean() > 0.97
    model.denoiser.cpu()
    told = Condition.of(transform=torch.ones(200, 1))
    level = undiffuse.core.Level.of(1.0, 10.0)
    mirrored = model.denoiser(10 * torch.randn(200, 1, 8), level, told).clean
    assert (mirrored[:, 0, -1] < mirrored[:, 0, 0]).float().mean() > 0.97


def test_arrays_are_not_augmented_unasked_and_vectors_cannot_be(rng):
    pictures = rng.integers(0, 256, (12, 6, 6, 3), np.uint8)
    assert "transform" not in undiffuse.train(pictures, iterations=1).config.network
    with pytest.raises(undiffuse.InputError, match="these are vectors"):
        undiffuse.train(rng.normal(size=(12, 2)), augment=True, iterations=1)
    with pytest.raises(undiffuse.InputError, match="U-Net or transformer"):
        undiffuse.train(pictures, augment=True, network="mlp", iterations=1)


def test_a_process_reads_only_its_share_of_a_batch(rng, monkeypatch):
    settings = Training(crop=4, augment=True, labels=np.arange(30) % 3)
    data = ArraySet(rng.normal(size=(30, 6, 6)), settings, torch.device("cpu"), None)
    whole, read, gather = data.stream(12, 0, data.augmentation)(5), [], data.cropper.at
    monkeypatch.setattr(data.cropper, "at", lambda *at: read.append(len(at[0])) or gather(*at))
    monkeypatch.setattr(team, "size", 3)
    monkeypatch.setattr(team, "rank", 1)
    share = data.stream(12, 0, data.augmentation)(5)
    assert read[0] == 4 and share.clean.equal(whole.clean[1::3])
    for name, tensor in whole.condition[1::3].tensors().items():
        assert share.condition.tensors()[name].equal(tensor)
    assert share.draws.normal(share.clean).equal(whole.draws.normal(whole.clean)[1::3])


def test_the_next_batch_is_loaded_before_it_is_asked_for():
    begun = {number: threading.Event() for number in range(9)}
    ahead = ReadAhead(lambda number: (begun[number].set(), threading.get_ident(), number)[1:])
    assert ahead(0) == (threading.get_ident(), 0) and begun[1].wait(10)
    thread, number = ahead(1)
    assert (number, ahead(7)[1]) == (1, 7) and thread != threading.get_ident()
