"""Grids, solvers, guidance, and the loop that runs them.

In the formulas, a step goes from the level t to the target level s, and

    x_t = alpha_t clean + sigma_t noise,    r = sigma / alpha,    z ~ N(0, I),

where `clean` and `noise` are the denoiser's estimates at x_t. A batch has shape (B, ...).
"""

from undiffuse.sampling.adaptive import Adaptive
from undiffuse.sampling.angular import Angular
from undiffuse.sampling.correcting import DEIS, UniPC
from undiffuse.sampling.dynamics import annealed_langevin, langevin, reverse_drift, simulate
from undiffuse.sampling.first_order import DDIM, Ancestral, Euler
from undiffuse.sampling.grids import given, grid
from undiffuse.sampling.guidance import Autoguided, ClassifierFree, Limited
from undiffuse.sampling.hop import Hop
from undiffuse.sampling.loop import Solver, State, Visit, Walk, solve, trajectory
from undiffuse.sampling.measurement import Measurement
from undiffuse.sampling.multistep import Multistep, polynomial_mean
from undiffuse.sampling.operators import blur, convolution, downsampling, fourier_sampling, masking
from undiffuse.sampling.posterior import Posterior
from undiffuse.sampling.samples import sample
from undiffuse.sampling.steering import Particles, Steered
from undiffuse.sampling.tiling import Tiled
from undiffuse.sampling.tomography import projection
from undiffuse.sampling.two_call import Corrected, Heun

__all__ = [
    "DDIM",
    "DEIS",
    "Adaptive",
    "Ancestral",
    "Angular",
    "Autoguided",
    "ClassifierFree",
    "Corrected",
    "Euler",
    "Heun",
    "Hop",
    "Limited",
    "Measurement",
    "Multistep",
    "Particles",
    "Posterior",
    "Solver",
    "State",
    "Steered",
    "Tiled",
    "UniPC",
    "Visit",
    "Walk",
    "annealed_langevin",
    "blur",
    "convolution",
    "downsampling",
    "fourier_sampling",
    "given",
    "grid",
    "langevin",
    "masking",
    "polynomial_mean",
    "projection",
    "reverse_drift",
    "sample",
    "simulate",
    "solve",
    "trajectory",
]
