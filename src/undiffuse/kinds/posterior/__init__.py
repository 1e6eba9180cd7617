"""Vectors with a condition: as a rule, a simulator's parameters given what it made."""

from undiffuse.kinds.posterior.kind import PosteriorKind

KIND = PosteriorKind()
