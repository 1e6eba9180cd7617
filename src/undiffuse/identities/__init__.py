"""Each result of the theory as a check that runs, and diagnostics of a trained model."""

from undiffuse.identities import chain, dynamics, heads, scores  # noqa: F401  They register.
from undiffuse.identities.checks import Outcome, verify
from undiffuse.identities.diagnostics import diagnose

__all__ = ["Outcome", "diagnose", "verify"]
