"""Heads for particular data. The general ones, `Preconditioned` and `Predicting`, are in `core`."""

from undiffuse.heads.bounded import Bounded
from undiffuse.heads.direct import Direct
from undiffuse.heads.wiener import Wiener

__all__ = ["Bounded", "Direct", "Wiener"]
