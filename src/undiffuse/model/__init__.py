"""A trained model as its user sees it: in the data's own layout, type and units."""

from undiffuse.model.model import Model, load
from undiffuse.model.scoring import Scores

__all__ = ["Model", "Scores", "load"]
