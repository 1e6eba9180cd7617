"""Loading the next batch while this one is trained on."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

T = TypeVar("T")


class ReadAhead(Generic[T]):
    """Calls `load`, and prefetches the next batch in a thread. `load` must have no side effects."""

    def __init__(self, load: Callable[[int], T]) -> None:
        self._load, self._thread = load, ThreadPoolExecutor(1, "read-ahead")
        self._begun: dict[int, Future[T]] = {}

    def __call__(self, number: int) -> T:
        begun = self._begun.get(number)
        result = begun.result() if begun else self._load(number)
        self._begun = {number + 1: self._thread.submit(self._load, number + 1)}
        return result
