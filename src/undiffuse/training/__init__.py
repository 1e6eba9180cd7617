"""The training loop, its optimiser and its weight average."""

from undiffuse.training.average import PowerAverage
from undiffuse.training.loop import Budget, fit
from undiffuse.training.muon import Muon

__all__ = ["Budget", "Muon", "PowerAverage", "fit"]
