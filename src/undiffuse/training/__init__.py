"""The training loop, its optimiser and its weight average."""

from undiffuse.training.ema import EMA
from undiffuse.training.loop import Budget, fit
from undiffuse.training.muon import Muon

__all__ = ["EMA", "Budget", "Muon", "fit"]
