"""Ctrl-C and SIGTERM end a run between two iterations, where it can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from undiffuse.runtime.processes import team
from undiffuse.training.loop import Budget

# Only Windows has SIGBREAK, for Ctrl-Break.
STOPS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGBREAK")]


@contextmanager
def halting(budget: Budget) -> Iterator[None]:
    """Let Ctrl-C and SIGTERM set `budget.halt` to the signal's number, within a context.

    A second Ctrl-C interrupts at once, except under torchrun, which passes the first one on.
    Outside the main thread it does nothing.
    """

    def halt(number: int, frame: Any) -> None:
        if budget.halt and number == signal.SIGINT and team.size == 1:
            raise KeyboardInterrupt
        budget.halt = number

    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = STOPS if in_main_thread else []
    before = {number: signal.signal(number, halt) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
