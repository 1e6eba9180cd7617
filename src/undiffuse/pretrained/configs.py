"""The JSON files of a diffusers folder."""

import inspect
import json
from pathlib import Path
from typing import Any

from undiffuse.errors import InputError

INDEX = "model_index.json"  # It names the pipeline's class, and that of each part.
HEADS = {"epsilon": "noise", "sample": "clean", "v_prediction": "v"}  # By "prediction_type".


def read_json(path: Path) -> dict[str, Any]:
    """Return a JSON file's content, or an empty dict if there is no such file."""
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}).") from error


def defaults_of(configured: type) -> dict[str, Any]:
    """Return the defaults that a diffusers class assumes for the keys that a config lacks."""
    parameters = inspect.signature(configured).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}


def first_line(error: Exception) -> str:
    """Return the start of another library's error, to quote in a message."""
    return str(error).strip().partition("\n")[0][:200]


def refuse_absent(place: Path, weights: list[str]) -> None:
    """Raise an InputError that names the `weights` that `place` lacks, if there are any."""
    if weights:
        more = f" and {len(weights) - 3:,} more" if weights[3:] else ""
        raise InputError(
            f"{place} does not fit its config: it lacks the weights {', '.join(weights[:3])}{more}."
        )
