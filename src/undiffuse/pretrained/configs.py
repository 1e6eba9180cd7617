"""The JSON files of a diffusers folder."""

import inspect
import json
from pathlib import Path
from typing import Any

from undiffuse.errors import InputError

INDEX = "model_index.json"  # It names the pipeline's class, and that of each part.
HEADS = {"epsilon": "noise", "sample": "clean", "v_prediction": "v"}  # By "prediction_type".


def read_json(path: Path) -> dict[str, Any]:
    """The file's content, or nothing if there is no such file."""
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}).") from error


def defaults_of(configured: type) -> dict[str, Any]:
    """What a diffusers class assumes for the keys that a config lacks."""
    parameters = inspect.signature(configured).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}


def refuse_absent(place: Path, weights: list[str]) -> None:
    """Name the `weights` that the file or folder `place` lacks, if there are any."""
    if weights:
        more = f" and {len(weights) - 3:,} more" if weights[3:] else ""
        raise InputError(
            f"{place} does not fit its config: it lacks the weights {', '.join(weights[:3])}{more}."
        )
