"""Working in several processes, as `torchrun` starts them. A lone process skips all of it."""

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
    """The team describes this process's place among the others.

    Attributes:
        rank: The number of this process, from 0.
        size: The number of processes.
        talk: A gloo group for small messages, so that none waits for an accelerator.
        sharing: Whether `shared` divides its jobs.
    """

    rank: int = 0
    size: int = 1
    talk: Any = None
    sharing: bool = False


team = _Team()


def join(device: torch.device) -> None:
    """Connect to the other processes, if there are any: by NCCL on GPUs, and otherwise by gloo.

    Windows has no NCCL, so there GPUs use gloo too.
    """
    if team.size > 1 or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return
    if device.type == "mps":
        raise InputError('Processes cannot share Apple\'s GPU: start one, or use `device="cpu"`.')
    if not distributed.is_initialized():
        nccl = device.type == "cuda" and distributed.is_nccl_available()
        distributed.init_process_group("nccl" if nccl else "gloo")
        atexit.register(distributed.destroy_process_group)
    team.rank, team.size = distributed.get_rank(), distributed.get_world_size()
    team.talk = distributed.new_group(backend="gloo")


def _attempt(job: Callable[[], T]) -> T | Exception:
    """Return a job's result, or the error that it raised, to be sent to the other processes."""
    try:
        return job()
    except (InputError, OSError) as error:
        return error


def _outcome(result: T | Exception) -> T:
    if isinstance(result, Exception):
        raise result
    return result


def first(job: Callable[[], T]) -> T:
    """Run `job` in the first process. All get its result, or its `InputError` or `OSError`."""
    if team.size == 1:
        return job()
    box: list[Any] = [None if team.rank else _attempt(job)]
    distributed.broadcast_object_list(box, 0, team.talk)
    return _outcome(box[0])


def largest(*values: float) -> list[float]:
    """Return the maximum of each value over all processes."""
    if team.size == 1:
        return list(values)
    shared = torch.tensor(values, dtype=torch.float64)
    distributed.all_reduce(shared, distributed.ReduceOp.MAX, team.talk)
    return shared.tolist()


def total(tensor: torch.Tensor) -> torch.Tensor:
    """Sum a tensor over all processes, in place, and return it."""
    if team.size > 1:
        torch.distributed.all_reduce(tensor)
    return tensor


@contextmanager
def sharing(device: torch.device) -> Iterator[None]:
    """Open a context in which `shared` divides its jobs. All processes must make the same calls."""
    join(device)
    team.sharing = team.size > 1
    try:
        yield
    finally:
        team.sharing = False


def shared(work: Callable[[T], Result], jobs: Iterable[T]) -> Iterator[Result]:
    """Map `work` over jobs that the processes take in turn. All get every result, in order."""
    if not team.sharing:
        yield from map(work, jobs)
        return
    jobs = iter(jobs)
    while dealt := list(islice(jobs, team.size)):
        result = _attempt(lambda: work(dealt[team.rank])) if team.rank < len(dealt) else None
        results: list[Any] = [None] * team.size
        distributed.all_gather_object(results, result, team.talk)
        yield from map(_outcome, results[: len(dealt)])
