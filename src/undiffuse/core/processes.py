"""Several processes, as `torchrun` starts them. With one, everything here does nothing."""

import atexit
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

import torch
from torch import distributed

from undiffuse.errors import InputError

T = TypeVar("T")
Result = TypeVar("Result")


@dataclass
class _Team:
    """`talk` carries small messages between CPUs, so that none waits for an accelerator."""

    rank: int = 0
    size: int = 1
    talk: Any = None
    sharing: bool = False


team = _Team()


def join(device: torch.device) -> None:
    """Meet the other processes, if there are any: by NCCL on GPUs, and otherwise by gloo."""
    if team.size > 1 or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return
    if not distributed.is_initialized():
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
        atexit.register(distributed.destroy_process_group)
    team.rank, team.size = distributed.get_rank(), distributed.get_world_size()
    team.talk = distributed.new_group(backend="gloo")


def _attempt(job: Callable[[], T]) -> T | Exception:
    try:
        return job()
    except (InputError, OSError) as error:
        return error


def _outcome(result: T | Exception) -> T:
    if isinstance(result, Exception):
        raise result
    return result


def first(job: Callable[[], T]) -> T:
    """The first process does the job, and all get its result or its error."""
    if team.size == 1:
        return job()
    box: list[Any] = [None if team.rank else _attempt(job)]
    distributed.broadcast_object_list(box, 0, team.talk)
    return _outcome(box[0])


def largest(*values: float) -> list[float]:
    """The greatest of each value over the processes."""
    if team.size == 1:
        return list(values)
    shared = torch.tensor(values, dtype=torch.float64)
    distributed.all_reduce(shared, distributed.ReduceOp.MAX, team.talk)
    return shared.tolist()


@contextmanager
def sharing(device: torch.device) -> Iterator[None]:
    """Within it, every process must make the same calls, and `shared` divides their work."""
    join(device)
    team.sharing = team.size > 1
    try:
        yield
    finally:
        team.sharing = False


def shared(work: Callable[[T], Result], jobs: Iterable[T]) -> Iterator[Result]:
    """`map`, with the jobs dealt out in turn. Every process gets all results, in order."""
    if not team.sharing:
        yield from map(work, jobs)
        return
    jobs = iter(jobs)
    while hand := list(islice(jobs, team.size)):
        own = _attempt(lambda: work(hand[team.rank])) if team.rank < len(hand) else None
        results: list[Any] = [None] * team.size
        distributed.all_gather_object(results, own, team.talk)
        yield from map(_outcome, results[: len(hand)])
