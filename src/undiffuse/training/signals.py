"""Ctrl-C and SIGTERM end a run between two iterations, where it can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from undiffuse.core.processes import team
from undiffuse.training.loop import Budget


@contextmanager
def halting(budget: Budget) -> Iterator[None]:
    """A second Ctrl-C does not wait, except under torchrun, which passes the first one on."""

    def halt(number: int, frame: Any) -> None:
        if budget.halt and number == signal.SIGINT and team.size == 1:
            raise KeyboardInterrupt
        budget.halt = number

    allowed = threading.current_thread() is threading.main_thread()
    before = {
        each: signal.signal(each, halt) for each in (signal.SIGINT, signal.SIGTERM) if allowed
    }
    try:
        yield
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)
