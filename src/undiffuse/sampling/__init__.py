"""Grids, solvers and the loop that runs them."""

from undiffuse.sampling.first_order import DDIM, Ancestral
from undiffuse.sampling.grids import given, grid
from undiffuse.sampling.loop import solve, trajectory
from undiffuse.sampling.multistep import Multistep

__all__ = ["DDIM", "Ancestral", "Multistep", "given", "grid", "solve", "trajectory"]
