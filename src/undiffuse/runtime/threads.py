"""Using fewer threads while other programs keep cores busy.

Each operation waits for all its threads. One that has lost its core holds up the others, so that
two threads on a shared machine can take twice as long as one.
"""

import os
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

import torch

WINDOW, FEWEST_STEPS = 0.3, 3  # The seconds and the steps over which a pace is measured.
BUSY = 0.85  # Cores count as shared if this thread runs for less of the time.
PATIENCE = 30.0  # Seconds before a choice is tried again.


class Throttle:
    """A throttle halves PyTorch's threads while cores are busy, if that makes steps faster.

    On an idle machine it changes nothing. `most` is the count to come back to.
    """

    def __init__(self, most: int) -> None:
        self._most, self._retry = most, 0.0
        self._trial: tuple[int, float] | None = None  # The count before, and its step's time.
        self._restart()

    def _restart(self) -> None:
        self._ticks, self._worked = [time.monotonic()], time.thread_time()

    def tick(self) -> None:
        """Record the end of a step, and adjust the threads. Steps must take about equal work."""
        ticks = self._ticks
        ticks.append(now := time.monotonic())
        if self._most == 1 or now - ticks[0] < WINDOW or len(ticks) <= FEWEST_STEPS:
            return
        pace = statistics.median(b - a for a, b in pairwise(ticks))
        waiting = time.thread_time() - self._worked < BUSY * (now - ticks[0])
        threads, trial, self._trial = torch.get_num_threads(), self._trial, None
        if trial and pace >= trial[1]:
            threads, self._retry = trial[0], now + PATIENCE
        elif waiting and threads > 1 and (trial or now >= self._retry):
            self._trial, threads = (threads, pace), threads // 2
        elif trial:
            self._retry = now + PATIENCE
        elif now >= self._retry:
            threads = self._most
        torch.set_num_threads(threads)
        self._restart()


@contextmanager
def throttled(wanted: bool) -> Iterator[Throttle]:
    """Yield a throttle, which does nothing unless `wanted`, or if OMP_NUM_THREADS is set."""
    before = torch.get_num_threads()
    try:
        yield Throttle(before if wanted and "OMP_NUM_THREADS" not in os.environ else 1)
    finally:
        if torch.get_num_threads() != before:
            torch.set_num_threads(before)
