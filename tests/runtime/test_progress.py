"""Bars, lines of a log and callbacks, on a clock that the tests set."""

import io
import sys
from types import SimpleNamespace

import pytest

from undiffuse.runtime import progress
from undiffuse.runtime.progress import Reporter, steps, track, tracking
from undiffuse.settings import Reporting


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Cell(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.fixture
def shown(monkeypatch):
    """Gives what a job of 1,000 reports writes to a stream, if it takes so many seconds."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def run(stream, seconds, start=0, **settings):
        monkeypatch.setattr(sys, "stderr", stream)
        with Reporter("Working", Reporting(**settings)) as reporter:
            for done in range(start + 1, 1001):
                clock.now += seconds / 1000
                reporter.report(done / 1000, f"part {done}")
        return stream.getvalue()

    return run


@pytest.mark.parametrize("stream", [Terminal, Cell])
def test_a_terminal_or_a_notebook_gets_one_line_that_is_redrawn(shown, stream, capsys):
    text = shown(stream(), 100)
    assert text.count("\n") == 1 and "\x1b" not in text
    last = text.split("\r")[-1]
    assert last.startswith("Working 100%") and "took 0:01:40, part 1000" in last
    assert capsys.readouterr().out == ""


def test_a_log_gets_a_line_for_each_tenth_and_fewer_from_a_quick_job(shown):
    lines = shown(io.StringIO(), 1000).splitlines()
    assert len(lines) == 10 and lines[3] == "Working  40%  0:10:00 left, part 400"
    assert len(shown(io.StringIO(), 12).splitlines()) == 2


def test_the_time_left_of_a_resumed_job_follows_from_its_own_pace(shown):
    assert "Working  90%  0:01:40 left" in shown(io.StringIO(), 1000, start=700)


@pytest.mark.parametrize("stream", [Terminal, Cell, io.StringIO])
def test_short_jobs_quiet_jobs_and_later_processes_show_nothing(shown, stream, monkeypatch):
    seen = []
    assert shown(stream(), 0.9) == ""
    assert shown(stream(), 100, progress=False, callback=seen.append) == ""
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert shown(stream(), 100, callback=seen.append) == ""
    assert len(seen) == 2000


def test_a_job_that_a_callback_starts_shows_nothing(shown):
    inner = []
    with Reporter("Outer", Reporting(callback=lambda _: inner.append(shown(Terminal(), 100)))) as r:
        r.report(0.5, "")
    assert inner == [""]


def test_steps_divide_a_batch_and_inner_passes_do_not_count():
    def batches():
        for size in (4, 4, 2):
            for _ in steps(range(2), 2):
                list(steps(range(2), 2))
            list(track([[1], [1]], 2))
            yield [0] * size

    seen = []
    with tracking("Working", Reporting(callback=seen.append)):
        assert sum(map(len, track(batches(), 10, batch_size=4))) == 10
    expected = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 1]
    assert [each.share for each in seen] == pytest.approx(expected)
    assert [each.status for each in seen[3::4]] == ["4 of 10", "8 of 10", "10 of 10"]
    list(track(batches(), 10, batch_size=4))
    assert len(seen) == len(expected)
