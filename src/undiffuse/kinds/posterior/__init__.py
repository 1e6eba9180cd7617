"""The kind for vectors with a condition, as in simulation-based inference.

As a rule the vectors are a simulator's parameters, and the condition is the observation it made.
"""

from undiffuse.kinds.posterior.kind import PosteriorKind

KIND = PosteriorKind()
