"""Kinds of data. Each owns its codec, its batches, its defaults, its abilities and its report."""

from undiffuse.files.items import Items
from undiffuse.kinds.abilities import ABILITIES, GENERAL
from undiffuse.kinds.base import KINDS, Kind, kind_for, kind_of
from undiffuse.kinds.plan import Plan
from undiffuse.kinds.planning import choose_recipe, make_plan
from undiffuse.kinds.results import Scores
from undiffuse.kinds.training_set import Split, TrainingSet
from undiffuse.parts.batches.cropper import Cropper

__all__ = [
    "ABILITIES",
    "GENERAL",
    "KINDS",
    "Cropper",
    "Items",
    "Kind",
    "Plan",
    "Scores",
    "Split",
    "TrainingSet",
    "choose_recipe",
    "kind_for",
    "kind_of",
    "make_plan",
]
