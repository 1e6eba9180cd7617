"""How a job that works through batches lets its caller show progress."""

from collections.abc import Iterable, Sized
from typing import Protocol, TypeVar

Batch = TypeVar("Batch", bound=Sized)


class Track(Protocol):
    """Passes batches on, and may count their items towards `count`."""

    def __call__(self, batches: Iterable[Batch], count: int) -> Iterable[Batch]: ...


def untracked(batches: Iterable[Batch], count: int) -> Iterable[Batch]:
    return batches
