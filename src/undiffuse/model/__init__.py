"""A trained model as its user sees it: in the data's own layout, type and units."""

from undiffuse.model.loading import load
from undiffuse.model.model import Model
from undiffuse.model.scoring import Scores

__all__ = ["Model", "Scores", "load"]
