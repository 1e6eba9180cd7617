"""Log-densities: exact along the probability-flow ODE, or bounded from below by the ELBO."""

from undiffuse.likelihood.decoder import Bins
from undiffuse.likelihood.elbo import Bound, elbo
from undiffuse.likelihood.flow import flow_log_density, log_density, log_density_by_probe, transport
from undiffuse.likelihood.terms import Continuum, Steps

__all__ = [
    "Bins",
    "Bound",
    "Continuum",
    "Steps",
    "elbo",
    "flow_log_density",
    "log_density",
    "log_density_by_probe",
    "transport",
]
