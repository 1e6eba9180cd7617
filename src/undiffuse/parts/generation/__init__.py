"""From a model's parts and a call's settings to conditions, guidance and samples."""

from undiffuse.parts.generation.conditions import Conditions
from undiffuse.parts.generation.generation import Generation

__all__ = ["Conditions", "Generation"]
