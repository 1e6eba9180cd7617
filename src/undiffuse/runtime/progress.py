"""Progress bars and callbacks, for the Python functions and the command line alike.

A job that knows how far it has come, such as training, tells a `Reporter`. A job that works through
batches passes them through `track`, which does nothing unless the caller has opened `tracking`. So
the code in between needs no argument for progress, and sampling inside another job stays silent.
"""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Protocol, Self, TypeVar

from undiffuse.settings import Reporting

T = TypeVar("T")
Batch = TypeVar("Batch", bound=Sized)
# All are hand-set, in seconds: the time before a bar appears, between its redrawings, and between
# the lines of a log.
DELAY, REDRAW, LOG_INTERVAL = 1.0, 0.5, 5.0
SHOWN = Reporting()


@dataclass(frozen=True)
class Progress:
    """A report on how far a job has come, which its `callback` gets.

    Attributes:
        share: The share of the job that is done, from 0 to 1.
        seconds: The time since the job started.
        status: The text beside the progress bar, such as "64 of 256".
    """

    share: float
    seconds: float
    status: str


def is_first_process() -> bool:
    """Return whether this process is alone, or the first of those that torchrun started."""
    return os.environ.get("RANK", "0") == "0" or os.environ.get("WORLD_SIZE", "1") == "1"


def _can_redraw() -> bool:
    """Return whether standard error is a terminal or a Jupyter cell, and not a log."""
    return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")


_in_callback: ContextVar[bool] = ContextVar("in_callback", default=False)


class Reporter:
    """A reporter shows one job's progress on standard error, and calls the user's callback.

    A terminal or a notebook gets a bar. It is tqdm's plain one, which needs no ipywidgets. A log
    gets at most a line for each tenth of the job. A short job shows nothing, and neither does one
    that a callback starts. Use it in a `with` statement, whose end closes the bar.

    Args:
        title: The word before the bar, such as "Training".
        settings: Whether to show anything, and the callback.
    """

    def __init__(self, title: str, settings: Reporting = SHOWN) -> None:
        self._title, self._callback = title, settings.callback
        wanted = settings.progress and is_first_process() and not _in_callback.get()
        self._shown = wanted and sys.stderr is not None  # A windowed program may have none.
        self._redraws = self._shown and _can_redraw()
        self._started = time.monotonic()
        self._first: Progress | None = None
        self._logged = Progress(0.0, 0.0, "")
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """End the bar's line, if there is a bar."""
        if self._bar is not None:
            self._bar.close()

    def report(self, share: float, status: str, record: Callable[..., Progress] = Progress) -> None:
        """Show that `share` of the job is done, and call the callback.

        Args:
            record: The function that builds the callback's argument from the fields of `Progress`.
        """
        now = record(share, time.monotonic() - self._started, status)
        if self._shown:
            self._first = self._first or now
            (self._draw if self._redraws else self._log)(now, self._first)
        if self._callback:
            with _holding(_in_callback, True), _holding(_tracker, None):
                self._callback(now)

    def _draw(self, now: Progress, first: Progress) -> None:
        if self._bar is None and now.seconds >= DELAY:
            from tqdm import tqdm  # Only now, so that `--help` does not wait for it.

            self._bar = tqdm(
                desc=self._title,
                total=1,
                initial=now.share,
                unit=_status(now, first),
                bar_format="{desc} {percentage:3.0f}%|{bar:10}| {unit}",
                mininterval=REDRAW,
                miniters=0,
                dynamic_ncols=sys.stderr.isatty(),
            )
        elif self._bar is not None:
            self._bar.unit = _status(now, first)
            self._bar.n = now.share
            self._bar.update(0)

    def _log(self, now: Progress, first: Progress) -> None:
        last = self._logged
        if int(10 * now.share) > int(10 * last.share) and now.seconds - last.seconds > LOG_INTERVAL:
            print(f"{self._title} {now.share:4.0%}  {_status(now, first)}", file=sys.stderr)
            self._logged = now


def _status(now: Progress, first: Progress) -> str:
    """Return the time left, or at the end the time taken, and the job's own status.

    The pace is measured from the first report, as a resumed run does not start at 0.
    """
    if now.share >= 1:
        return f"took {timedelta(seconds=round(now.seconds))}, {now.status}"
    if now.share <= first.share:
        return now.status
    left = (1 - now.share) * (now.seconds - first.seconds) / (now.share - first.share)
    return f"{timedelta(seconds=round(left))} left, {now.status}"


def follow(title: str, stages: Iterable[tuple[float, str]], settings: Reporting = SHOWN) -> None:
    """Run a job that yields its share done and its status, and report each."""
    with Reporter(title, settings) as reporter:
        for share, status in stages:
            reporter.report(share, status)


@dataclass
class _Tracker:
    """The state of one `tracking` context.

    Attributes:
        reporter: The reporter of the `track` that is under way, if one is.
        start: The share of that `track` at which the present batch or step starts.
        length: The share that the batch or step takes, or 0 if that is not known.
        status: The count of the items that are done and under way, in words.
    """

    title: str
    settings: Reporting
    reporter: Reporter | None = None
    start: float = 0.0
    length: float = 0.0
    status: str = ""


_tracker: ContextVar[_Tracker | None] = ContextVar("tracker", default=None)


@contextmanager
def _holding(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextmanager
def tracking(title: str, settings: Reporting = SHOWN) -> Iterator[None]:
    """Open a context in which each pass through `track` is reported under `title`."""
    tracker = _Tracker(title, settings)
    try:
        with _holding(_tracker, tracker):
            yield
    finally:
        if tracker.reporter:  # An error has left a `track` unfinished.
            tracker.reporter.close()


def track(batches: Iterable[Batch], count: int, batch_size: int = 0) -> Iterator[Batch]:
    """Yield `batches`, and report how many of `count` items they have held so far.

    It reports only within `tracking`, and not within another `track`.

    Args:
        batch_size: The items in a full batch. With it, `steps` reports progress within a batch.
    """
    tracker = _tracker.get()
    if tracker is None or tracker.reporter or not count:
        yield from batches
        return

    def reach(done: int) -> None:
        coming = min(batch_size, count - done)
        tracker.start, tracker.length = min(1, done / count), coming / count
        tracker.status = f"{done:,} of {count:,}, and {coming:,} under way"

    tracker.reporter = reporter = Reporter(tracker.title, tracker.settings)
    try:
        reach(done := 0)
        for batch in batches:
            yield batch
            reach(done := done + len(batch))
            reporter.report(tracker.start, f"{done:,} of {count:,}")
    finally:
        reporter.close()
        tracker.reporter, tracker.length = None, 0.0


def steps(parts: Iterable[T], count: int) -> Iterator[T]:
    """Yield the `count` equal parts of the work on one batch of a `track`, and report each.

    A part may be divided by `steps` in turn, as a tile of an image is into a solver's steps.
    """
    tracker = _tracker.get()
    if tracker is None or tracker.reporter is None or not tracker.length:
        yield from parts
        return
    reporter, start, length = tracker.reporter, tracker.start, tracker.length
    tracker.length = length / count
    try:
        for done, part in enumerate(parts, 1):
            yield part
            if done < count:  # The end of the last part is reported by the level above.
                tracker.start = start + length * done / count
                reporter.report(tracker.start, tracker.status)
    finally:
        tracker.start, tracker.length = start, length


class Track(Protocol):
    """A function of this type passes batches on, and may report their items out of `count`."""

    def __call__(self, batches: Iterable[Batch], count: int) -> Iterable[Batch]: ...


def untracked(batches: Iterable[Batch], count: int) -> Iterable[Batch]:
    """Return the batches without reporting any progress."""
    return batches
