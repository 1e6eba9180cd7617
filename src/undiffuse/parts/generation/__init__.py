"""Sampling a model for one call: its conditions, its guidance, the loop and the writers."""

from undiffuse.parts.generation.conditions import Conditions
from undiffuse.parts.generation.generation import Generation
from undiffuse.parts.generation.loop import Start
from undiffuse.parts.generation.teaching import Teaching
from undiffuse.parts.generation.writer import Writer

__all__ = ["Conditions", "Generation", "Start", "Teaching", "Writer"]
