from types import SimpleNamespace

import pytest

from undiffuse.runtime import threads


@pytest.fixture
def machine(monkeypatch):
    """Simulates steps: `costs` gives the seconds of one, and the share worked, by thread count."""
    now = SimpleNamespace(wall=0.0, worked=0.0, threads=4)
    clock = SimpleNamespace(monotonic=lambda: now.wall, thread_time=lambda: now.worked)
    library = SimpleNamespace(
        get_num_threads=lambda: now.threads, set_num_threads=lambda n: setattr(now, "threads", n)
    )
    monkeypatch.setattr(threads, "time", clock)
    monkeypatch.setattr(threads, "torch", library)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)

    def steps(throttle, costs, count):
        used = []
        for _ in range(count):
            seconds, share = costs[now.threads]
            now.wall, now.worked = now.wall + seconds, now.worked + share * seconds
            used.append(now.threads)
            throttle.tick()
        return used

    return steps


IDLE = {4: (0.02, 1), 2: (0.03, 1), 1: (0.05, 1)}
BUSY = {4: (0.2, 0.4), 2: (0.1, 0.6), 1: (0.05, 1)}


def test_an_idle_machine_keeps_its_threads(machine):
    with threads.throttled(True) as throttle:
        assert set(machine(throttle, IDLE, 5000)) == {4}


def test_busy_cores_cost_little_more_than_one_thread_and_are_taken_back(machine):
    with threads.throttled(True) as throttle:
        assert sum(BUSY[n][0] for n in machine(throttle, BUSY, 2000)) < 1.05 * 0.05 * 2000
        assert machine(throttle, IDLE, 1000)[-1] == 4
        machine(throttle, BUSY, 20)
    assert threads.torch.get_num_threads() == 4


def test_waiting_that_fewer_threads_do_not_cure_changes_little(machine):
    waiting = {n: (seconds, 0.5) for n, (seconds, _) in IDLE.items()}
    with threads.throttled(True) as throttle:
        assert machine(throttle, waiting, 5000).count(4) > 4900


def test_the_users_own_count_is_kept(machine, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    with threads.throttled(True) as throttle:
        assert set(machine(throttle, BUSY, 100)) == {4}
