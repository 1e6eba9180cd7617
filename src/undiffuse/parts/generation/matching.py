"""Reading a call's conditions as those of training were read, and pairing them with its data."""

from dataclasses import replace
from functools import partial
from typing import Any

from undiffuse.files import pairing
from undiffuse.files.arrays import named_axes
from undiffuse.files.items import Items
from undiffuse.files.metadata.record import Metadata
from undiffuse.files.photographs.full_size import is_picture_source
from undiffuse.files.sources import read
from undiffuse.parts import Config, ModelParts
from undiffuse.parts.generation.conditions import Conditions, read_condition

CONDITION_METADATA = "condition_metadata"  # In a config's `origin`.


def learned_condition(config: Config) -> Metadata | None:
    """Return what the conditions of a model's training said of their axes and units."""
    stored = config.origin.get(CONDITION_METADATA)
    return Metadata.from_stored(stored) if stored else None


def read_as_learned(model: ModelParts, source: Any, rank: int, data: Items | None) -> Items:
    """Read conditions in the units, variables and orientation of training, with NaN for gaps."""
    reader = partial(read, learned=learned_condition(model.config), like=data)
    return read_condition(source, rank, model.config.origin, reader).blanked()


def matched_condition(model: ModelParts, source: Any, data: Items | None = None) -> Any:
    """Return a source for `Conditions`: one that names its files or axes is matched by those."""
    codec = model.config.condition
    if source is None or codec is None or isinstance(source, Items):
        return source
    if not (named_axes.may_have_names(source) or is_picture_source(source)):
        if data and codec.layout.spatial:
            pairing.refuse_unplaced(data, "`condition`")
        return source
    items = read_as_learned(model, source, len(codec.layout.spatial), data)
    if data:
        pairing.require_same_area(items, data)
    checked = Conditions(model, None, items.arrays).items
    assert checked
    return replace(items, arrays=checked.arrays) if len(checked) == len(items) else checked
