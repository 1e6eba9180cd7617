"""The inexact speed-ups that a caller asks of the published networks within a context."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import torch


class Request(NamedTuple):
    """A request for speed at the price of a small error. A network may ignore any part of it.

    Attributes:
        bfloat16: Whether to compute in bfloat16.
        int8: Whether to compute wide convolutions in 8-bit integers.
    """

    bfloat16: bool = False
    int8: bool = False


_EXACT = Request()
_CURRENT = ContextVar("request", default=_EXACT)


def current_request() -> Request:
    """Return the request of this context. A compiler sees none."""
    return _EXACT if torch.compiler.is_compiling() else _CURRENT.get()


@contextmanager
def requesting(request: Request) -> Iterator[None]:
    """Make a request within a context, for this thread alone."""
    token = _CURRENT.set(request)
    try:
        yield
    finally:
        _CURRENT.reset(token)
