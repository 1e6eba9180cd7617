"""Kinds of data. Each owns its codec, its batches, its defaults, its abilities and its report."""

from undiffuse.files.items import Items
from undiffuse.kinds.base import KINDS, Kind, kind_for, kind_of
from undiffuse.kinds.results import Scores
from undiffuse.kinds.training_set import Split, TrainingSet
from undiffuse.parts.batches.cropper import Cropper

__all__ = [
    "KINDS",
    "Cropper",
    "Items",
    "Kind",
    "Scores",
    "Split",
    "TrainingSet",
    "kind_for",
    "kind_of",
]
