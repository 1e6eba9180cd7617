"""Solving inverse problems, such as deblurring and tomography, with a model as the prior."""

from undiffuse.kinds.grids.restoring.job import Restore

__all__ = ["Restore"]
