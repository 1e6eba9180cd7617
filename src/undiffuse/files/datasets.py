"""Reading a torch Dataset or DataLoader, whose transforms may be random.

An item is read with the global generators of PyTorch, NumPy and Python seeded for that one read. So
a seed decides its random transforms, whichever process or worker reads it, and the caller's
generators are left as they were.
"""

import os
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count, islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils import data

from undiffuse.errors import InputError

Arrays = np.ndarray | list[np.ndarray]
# These samplers only put the whole dataset in an order, which training does by itself.
REORDERING = (data.SequentialSampler, data.RandomSampler, data.DistributedSampler)
# The most items, and the most bytes, that are read again to see whether transforms are random.
PROBES, PROBED_BYTES, FEWEST_PROBES = 256, 2**28, 16
# An iterable without a length is taken to be endless after so many items, or so many bytes.
ENDLESS_ITEMS, ENDLESS_BYTES = 2**21, 2**33
READ_ONCE = (
    "The Dataset gives other values each time that it is read, but here each item is read only "
    "once. Random transforms are drawn anew only in training, on a Dataset with __getitem__, and "
    "without `clean`, `axes`, `perceptual`, `autoencoder`, or an aligned or random `condition`."
)
BAD_BATCH = (
    "A DataLoader's batch must be a tensor, or a tuple or dict of entries whose first axis counts "
    "the items. Check its collate_fn and its batch size, or give its Dataset."
)


class Record(NamedTuple):
    """A record is one item's values, with its label or None."""

    values: np.ndarray
    label: Any

    def has(self, values: np.ndarray) -> bool:
        """Return whether the record has these values, NaN included."""
        return np.array_equal(self.values, values, equal_nan=True)


@dataclass(frozen=True)
class RecordParser:
    """A parser finds the values and the label in an array, an (x, label) tuple or a dict.

    Attributes:
        decode: The function that turns a tensor, an image or a path into an array.
        key: The user's setting `key`, which names a dict's entry for the values.
        labels: The user's setting `labels`, which may name a dict's entry for the label.
    """

    decode: Callable[[Any], np.ndarray]
    key: str | None
    labels: Any

    def __call__(self, item: Any) -> Record:
        if isinstance(item, Mapping):
            first, label = self._entries(item)
        else:
            first, *rest = item if _has_fields(item) else (item,)
            label = rest[0] if rest and self.labels is None else None
        if (values := self.decode(first)).dtype.kind not in "buif":
            raise InputError(f"The data holds {values.dtype} values, but real numbers are needed.")
        return Record(values, _single(label))

    def _entries(self, item: Mapping[Any, Any]) -> tuple[Any, Any]:
        names = ", ".join(map(repr, item))
        wanted = ("labels", "label") if self.labels is None else (self.labels,)
        label = next((name for name in wanted if isinstance(name, str) and name in item), None)
        named = isinstance(self.labels, str) and self.labels != "none"
        if named and label is None and not os.path.exists(self.labels):
            raise InputError(f"`labels={self.labels!r}` is no file, and items have only {names}.")
        arrays = [name for name in item if name != label and _is_array(item[name])]
        if self.key is None and len(arrays) != 1:
            raise InputError(f"The items are dicts of {names}: give `key`, the entry to learn.")
        if self.key is not None and self.key not in item:
            raise InputError(f"The items have no entry `key={self.key!r}`, but only {names}.")
        return item[self.key or arrays[0]], None if label is None else item[label]


def _is_array(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and not isinstance(value[0], str)
    return bool(value.ndim) if hasattr(value, "ndim") else hasattr(value, "__array_interface__")


def _has_fields(item: Any) -> bool:
    """Return whether an item is a tuple, or a list [x, label] that could not be one array."""
    if isinstance(item, list) and len(item) == 2:
        return _is_array(item[0]) and np.shape(item[0]) != np.shape(item[1])
    return isinstance(item, tuple) and bool(item)


def _single(label: Any) -> Any:
    """Return a label as one Python value."""
    if np.ma.is_masked(label) or not (hasattr(label, "shape") or _is_array(label)):
        return label
    values = np.asarray(label.detach().cpu() if torch.is_tensor(label) else label)
    if values.size != 1:
        raise InputError(
            f"An item's label must be one class, but has shape {values.shape}. To ignore it, give "
            '`labels="none"`. A vector or a grid that goes with each item is a `condition`.'
        )
    return values.item()


@contextmanager
def _keeping_generators() -> Iterator[None]:
    """Put the global generators back as they were, at the end of the context."""
    python, numpy, pytorch = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(pytorch)


def _seed(seed: int) -> None:
    """Seed the global generators. Each gets its own key, as all three are Mersenne Twisters."""
    random.seed(seed)
    np.random.seed([seed, 1])
    torch.default_generator.manual_seed(seed)


def _unbatched(batch: Any) -> list[Any]:
    """Split a collated batch, which is an array or a tuple or dict of arrays, into its items."""
    try:
        if isinstance(batch, Mapping):
            return [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]
        return [*(zip(*batch, strict=True) if isinstance(batch, list | tuple) else batch)]
    except (TypeError, ValueError):
        raise InputError(BAD_BATCH) from None


def _plain(index: Any) -> Any:
    """Return an index as a Python value, also if it is NumPy's or a tensor."""
    return index.item() if hasattr(index, "item") else index


def _sampled_indices(loader: data.DataLoader[Any]) -> Sequence[Any]:
    """Return the indices of the items that a loader visits: all, or its sampler's subset."""
    batches: Any = loader.batch_sampler
    sampler = batches.sampler if type(batches) is data.BatchSampler else None
    if type(sampler) in REORDERING:
        return range(len(getattr(sampler, "data_source", loader.dataset)))  # type: ignore[arg-type]

    def epoch(seed: int) -> list[Any]:
        _seed(seed)
        indices = (i for batch in batches for i in batch) if sampler is None else sampler
        return [_plain(index) for index in indices]

    with _keeping_generators():
        first, second = epoch(0), epoch(1)
    if sorted(first) != sorted(second):
        raise InputError(
            "The DataLoader's sampler picks other items in each epoch, but training visits all "
            "items equally often: give the Dataset, or a Subset of it."
        )
    if any(index == following for index, following in pairwise(sorted(first))):
        raise InputError(
            "The DataLoader's sampler picks some items several times in an epoch, so they could be "
            "both trained on and held out: give the Dataset, or a Subset of it."
        )
    if type(sampler) is data.SubsetRandomSampler:  # The order that `labels` and `condition` have.
        return [_plain(index) for index in sampler.indices]
    return first if first == second else sorted(first)


def _unchanged(records: list[Record]) -> list[Record]:
    return records


class IndexedDataset:
    """An indexed dataset reads any item of a map-style Dataset, with any seed.

    From a DataLoader it takes the sampler's subset, the `collate_fn` and the workers. The loader's
    batch size and order play no part. The `collate_fn` gets one item at a time.
    """

    def __init__(self, loader: data.DataLoader[Any], parse: RecordParser) -> None:
        self._dataset: Any = loader.dataset
        self._indices, self._parse = _sampled_indices(loader), parse
        self._collate = None if loader.collate_fn is data.default_collate else loader.collate_fn
        self._worker_init = loader.worker_init_fn
        names = "num_workers", "timeout", "prefetch_factor", "multiprocessing_context"
        self._workers = {name: getattr(loader, name) for name in names}

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, request: list[tuple[int, int]]) -> list[Record]:
        """Read a record for each (row, seed) of a request."""
        with _keeping_generators():
            return [self._record(row, seed) for row, seed in request]

    def _record(self, row: int, seed: int) -> Record:
        _seed(seed)
        item = self._dataset[self._indices[row]]
        items = _unbatched(self._collate([item])) if self._collate else [item]
        if len(items) != 1:
            raise InputError(BAD_BATCH)
        values, label = self._parse(items[0])
        return Record(values.copy(), label)  # A Dataset may write each item to the same buffer.

    def _start_worker(self, worker: int) -> None:
        """Run the user's `worker_init_fn`, which expects to find the user's own Dataset."""
        object.__setattr__(data.get_worker_info(), "dataset", self._dataset)
        if self._worker_init:
            self._worker_init(worker)

    def read(self, requests: Iterable[list[tuple[int, int]]]) -> Iterator[list[Record]]:
        """Yield the records of each request. Any workers read ahead."""
        if not self._workers["num_workers"]:
            return map(self.__getitem__, requests)
        how = self._workers | {"worker_init_fn": self._start_worker, "collate_fn": _unchanged}
        loader: Any = data.DataLoader
        return iter(loader(self, None, sampler=requests, generator=torch.Generator(), **how))

    def __iter__(self) -> Iterator[Record]:
        """Yield every item once. The seeds are fixed, so that each job finds the same data."""
        rows = range(len(self))
        requests = ([(row, row) for row in rows[at : at + 16]] for at in rows[::16])
        return (record for records in self.read(requests) for record in records)

    def varies(self, first_pass: Arrays) -> bool:
        """Return whether some items, spread over the dataset, differ under other seeds."""
        rows = np.linspace(0, len(self) - 1, _probes(first_pass)).round().astype(int).tolist()
        again = self.read([request] for request in zip(rows, count(len(self))))
        return not all(each.has(first_pass[row]) for row, (each,) in zip(rows, again, strict=True))


def _probes(first_pass: Arrays) -> int:
    return min(PROBES, max(FEWEST_PROBES, PROBED_BYTES // first_pass[0].nbytes))


class StreamedDataset:
    """A streamed dataset reads an IterableDataset, or a DataLoader's batches, from start to end.

    Its items have no index by which training could tell the held-out ones in a second pass. So
    training keeps the first pass.
    """

    def __init__(self, source: Any, parse: RecordParser) -> None:
        self._source, self._parse = source, parse

    def _records(self, seed: int) -> Iterator[Record]:
        with _keeping_generators():
            _seed(seed)
            for each in self._source:
                batched = isinstance(self._source, data.DataLoader)
                yield from map(self._parse, _unbatched(each) if batched else [each])

    def __iter__(self) -> Iterator[Record]:
        size, finite = 0, isinstance(getattr(self._source, "dataset", self._source), Sized)
        for number, record in enumerate(self._records(0)):
            size += record.values.nbytes
            if not finite and (number >= ENDLESS_ITEMS or size > ENDLESS_BYTES):
                raise InputError(
                    f"The IterableDataset has not ended after {number:,} items. If it does end, "
                    "give it a __len__. If not, give list(itertools.islice(dataset, count))."
                )
            yield record

    def varies(self, first_pass: Arrays) -> bool:
        """Return whether a second pass starts with other values than the first did."""
        again = islice(self._records(1), min(len(first_pass), _probes(first_pass)))
        return not all(each.has(first_pass[row]) for row, each in enumerate(again))


def is_dataset(source: Any) -> bool:
    """Return whether `source` is a DataLoader, or a dataset that is no array or plain sequence.

    PyTorch takes any object with `__getitem__` and `__len__`, such as Hugging Face's Dataset.
    """
    if isinstance(source, data.Dataset | data.DataLoader):
        return True
    plain = isinstance(source, Sequence | Mapping) or hasattr(source, "__array__")
    return not plain and hasattr(source, "__getitem__") and isinstance(source, Sized)


def open_dataset(source: Any, parse: RecordParser) -> IndexedDataset | StreamedDataset:
    """Return the reader that suits a Dataset or a DataLoader."""
    loader = source if isinstance(source, data.DataLoader) else data.DataLoader(source)
    if isinstance(loader.dataset, data.IterableDataset) or loader.batch_sampler is None:
        return StreamedDataset(source, parse)
    if not isinstance(loader.dataset, Sized):
        raise InputError("The Dataset has no __len__: give it one, which counts its items.")
    return IndexedDataset(loader, parse)
