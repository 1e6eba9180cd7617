"""Each result of the theory as a check that runs, and diagnostics of a trained model."""

# Importing these registers their checks.
from undiffuse.identities import chain, dynamics, flowmaps, heads, jumps, scores, steering  # noqa: F401
from undiffuse.identities.checks import Outcome, verify
from undiffuse.identities.diagnostics import diagnose

__all__ = ["Outcome", "diagnose", "verify"]
