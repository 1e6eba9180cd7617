"""The training loop, its optimiser and its weight average."""

from undiffuse.training.ema import EMA
from undiffuse.training.loop import Budget, fit
from undiffuse.training.muon import Muon
from undiffuse.training.scaling import LossScale

__all__ = ["EMA", "Budget", "LossScale", "Muon", "fit"]
