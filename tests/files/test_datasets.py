"""A torch Dataset or DataLoader is read as PyTorch reads it."""

import random

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils import data
from torch.utils.data import DataLoader, TensorDataset

import undiffuse
from undiffuse import InputError
from undiffuse.files import datasets
from undiffuse.files.sources import read
from undiffuse.kinds.array.training_set import ArraySet
from undiffuse.settings import Training

X = torch.arange(20.0 * 6).reshape(20, 2, 3)
Y = torch.arange(20) % 2
BRIEFLY = {"iterations": 6, "batch_size": 9, "width": 8, "precision": "float32"}


class Made(data.Dataset):
    """Each item is what a function makes of its index."""

    def __init__(self, make, count=20):
        self.make, self.count = make, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.make(index)


class Stream(data.IterableDataset):
    def __init__(self, make):
        self.make = make

    def __iter__(self):
        return iter(self.make())


class Duck:
    """PyTorch takes this too, as it takes a Dataset of Hugging Face."""

    def __len__(self):
        return 20

    def __getitem__(self, index):
        return {"x": X[index].tolist(), "label": int(Y[index]), "file": "a.png"}


def jittered(index):
    """Return the index, and a draw from each of the three global generators."""
    return torch.tensor([index, torch.rand(()), np.random.random(), random.random()]).float()


def as_dict(items):
    return {"pixels": torch.stack([x for x, _ in items]), "labels": [int(y) for _, y in items]}


def decoded_batches(source, batch_size, count, part=slice(None), **settings):
    """Return the first training batches in the data's units, and the training set."""
    items = ArraySet(source, Training(**settings), torch.device("cpu"), None)
    share = items.shares(batch_size, 0, part)
    return np.stack([items.codec.values(share(number)[0]) for number in range(count)]), items


SOURCES = {
    "tuples": lambda: TensorDataset(X, Y),
    "lists": lambda: Made(lambda i: [X[i], Y[i : i + 1]]),
    "dicts": lambda: Made(lambda i: {"id": i, "image": X[i], "label": Y[i]}),
    "list of dicts": lambda: [{"image": x, "label": y} for x, y in zip(X, Y, strict=True)],
    "no subclass": Duck,
    "loader": lambda: DataLoader(TensorDataset(X, Y), 3, shuffle=True, drop_last=True),
    "collate_fn": lambda: DataLoader(TensorDataset(X, Y), 3, collate_fn=as_dict),
    "stream": lambda: Stream(lambda: zip(X, Y, strict=True)),
    "loader of a stream": lambda: DataLoader(Stream(lambda: zip(X, Y, strict=True)), 3),
    "ready batches": lambda: DataLoader([*zip(X.split(8), Y.split(8), strict=True)], None),
}


@pytest.mark.parametrize("name", SOURCES)
def test_every_form_gives_the_same_items_and_labels(name):
    items = read(SOURCES[name]())
    np.testing.assert_array_equal(items.arrays, X)
    assert items.labels.tolist() == Y.tolist() and not items.notices


def test_key_and_labels_name_the_entries_of_a_dict():
    picture = Image.fromarray(np.full((4, 5, 3), 7, np.uint8))
    source = Made(lambda i: {"photo": picture, "depth": X[i], "breed": "ab"[i % 2]})
    items = read(source, "breed", "photo")
    assert items.arrays.shape == (20, 4, 5, 3) and items.labels.tolist() == [*"ab" * 10]
    assert read(source, key="depth").labels is None


def test_a_second_field_that_is_no_class_can_be_ignored():
    np.testing.assert_array_equal(read(TensorDataset(X, X), "none").arrays, X)


def test_a_loader_gives_only_the_subset_that_its_sampler_picks():
    loader = DataLoader(TensorDataset(X), 2, sampler=data.SubsetRandomSampler([9, 2, 5]))
    np.testing.assert_array_equal(read(loader).arrays, X[[9, 2, 5]])  # As a Subset has them.
    np.testing.assert_array_equal(read(DataLoader(X, sampler=[9, 2])).arrays, X[[9, 2]])


def test_each_epoch_draws_new_transforms_of_the_training_items_alone():
    batches, items = decoded_batches(Made(jittered), 18, 30)
    rows, draws = batches[..., 0].round(), batches[..., 1:]
    assert all(sorted(epoch) == sorted(items.split.trained) for epoch in rows)
    one_item = draws[rows == items.split.trained[0]]
    assert all(len(set(column.round(5))) == 30 for column in one_item.T)
    np.testing.assert_allclose(np.cov(draws.reshape(-1, 3).T), np.eye(3) / 12, atol=0.012)
    assert not items.notices


def test_train_learns_from_the_new_draws():
    reads = []
    source = Made(lambda i: reads.append(jittered(i)) or reads[-1])
    fresh = undiffuse.train(source, **BRIEFLY)
    first_pass, probe, batches = 20, 1, 6 * 9
    assert len({tuple(each.tolist()) for each in reads}) == first_pass + probe + batches
    frozen = undiffuse.train(torch.stack(reads[:first_pass]), **BRIEFLY)
    assert frozen.codec == fresh.codec and frozen.digest() != fresh.digest()


def test_processes_and_workers_change_no_batch():
    whole, _ = decoded_batches(Made(jittered), 8, 3)
    half, _ = decoded_batches(Made(jittered), 8, 3, slice(1, None, 2))
    np.testing.assert_array_equal(half, whole[:, 1::2])

    def start(worker):
        data.get_worker_info().dataset.make = jittered

    unready = Made(lambda i: 2 * jittered(i))
    loader = DataLoader(unready, num_workers=1, worker_init_fn=start)
    np.testing.assert_array_equal(decoded_batches(loader, 8, 3)[0], whole)


def test_a_run_repeats_and_resumes_and_leaves_the_generators_alone(tmp_path):
    source, how = Made(lambda i: (jittered(i), i % 2)), BRIEFLY | {"checkpoint_seconds": 1e-9}
    before = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    read(source)
    after = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    assert before == after
    with pytest.raises(ZeroDivisionError):
        undiffuse.train(source, tmp_path, callback=lambda p: 1 / (p.iteration - 3), **how)
    resumed = undiffuse.train(source, tmp_path, resume=True, **how)
    assert resumed.digest() == undiffuse.train(DataLoader(source, 4, True), **BRIEFLY).digest()


@pytest.mark.parametrize("settings", [{"size": 4}, {"crop": 4}, {"condition": X[:, 0].numpy()}])
def test_new_draws_are_resized_and_cropped(settings):
    source = Made(lambda i: torch.rand(()).expand(8, 8))
    batches, _ = decoded_batches(source, 18, 3, **settings)
    side = 8 if "condition" in settings else 4
    assert batches.shape == (3, 18, 1, side, side)
    assert len(np.unique(batches[..., 0, 0])) == 3 * 18


def test_a_rare_transform_is_noticed():
    assert read(Made(lambda i: X[i] * (1 if random.random() > 0.05 else -1))).random_dataset


@pytest.mark.parametrize(
    ("source", "settings"),
    [
        (
            Made(lambda i: torch.rand(4, 4)),
            {"condition": np.random.default_rng(0).random((20, 4, 4))},
        ),
        (Stream(lambda: torch.rand(20, 4, 4)), {}),
    ],
)
def test_a_notice_says_where_transforms_stay_frozen(source, settings):
    batches, items = decoded_batches(source, 18, 3, **settings)
    assert len(np.unique(batches[..., 0, 0])) == 18 and items.notices == [datasets.READ_ONCE]


def test_a_simulation_stays_paired_with_its_random_parameters():
    def simulate(index):
        theta = torch.randn(1)
        return {"x": theta + 0.01 * torch.randn(1, 4, 4), "theta": theta}

    settings = Training(key="x", condition=Made(simulate), condition_key="theta")
    items = ArraySet(Made(simulate), settings, torch.device("cpu"), None)
    x, condition = items.shares(18, 0, slice(None))(0)
    theta, told = condition.vector.values[:, 0], condition.vector.given.reshape(18)
    assert np.corrcoef(x.mean((1, 2, 3))[told], theta[told])[0, 1] > 0.99


def later(first, then):
    """Return a Dataset whose items change after the first pass and the probe."""
    reads = iter(range(10**6))
    return Made(lambda i: first(i) if next(reads) < 21 else then(i))


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        (Made(lambda i: {"a": X[i], "b": X[i]}), {}, "dicts of 'a', 'b': give `key`"),
        (Made(lambda i: {"a": X[i]}), {"key": "b"}, "no entry `key='b'`, but only 'a'"),
        (Made(lambda i: {"a": X[i]}), {"labels": "y"}, "no file, and items have only 'a'"),
        (Made(lambda i: None), {}, "object values"),
        (Made(jittered, 0), {}, "holds no items"),
        (data.Dataset(), {}, "no __len__"),
        (TensorDataset(X, X), {}, r"one class, but has shape \(2, 3\)"),
        (DataLoader(X, sampler=data.WeightedRandomSampler(Y + 1, 20)), {}, "picks other items"),
        (DataLoader(X, sampler=[0, 1, 2, 1]), {}, "several times in an epoch"),
        (DataLoader(X, collate_fn=len), {}, "collate_fn"),
        (DataLoader(X, collate_fn=torch.cat), {}, "collate_fn"),
        (Stream(lambda: map(jittered, range(10**9))), {}, "has not ended after 50 items"),
        (later(jittered, lambda i: torch.rand(5)), {}, r"was \(4,\), and is now \(5,\)"),
        (later(jittered, lambda i: torch.rand(4) * torch.nan), {}, "NaN or infinity in item"),
        (Made(lambda i: (jittered(i), random.randrange(2))), {}, "keep each item's label"),
    ],
)
def test_bad_input_gets_a_clear_error(source, settings, message, monkeypatch):
    monkeypatch.setattr(datasets, "ENDLESS_ITEMS", 50)
    with pytest.raises(InputError, match=message):
        undiffuse.train(source, **settings, **BRIEFLY)
