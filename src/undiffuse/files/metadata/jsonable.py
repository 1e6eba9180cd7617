"""Attributes and coordinates as JSON, with their types and their NaN intact."""

import base64
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

MARK = "__array__"


def to_json(value: Any) -> Any:
    """Make a value fit for JSON: NumPy values become base64, and unknown types become text."""
    if isinstance(value, Mapping):
        return {str(key): to_json(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(each) for each in value]
    if isinstance(value, str):
        return str(value)
    if isinstance(value, np.ndarray | np.generic) or (
        isinstance(value, float) and not math.isfinite(value)
    ):
        array = np.asarray(value)
        array = array.astype(str) if array.dtype.kind == "O" else array
        return {
            MARK: [array.dtype.str, list(array.shape), base64.b64encode(array.tobytes()).decode()]
        }
    return value if value is None or isinstance(value, int | float) else str(value)


def from_json(value: Any) -> Any:
    """Restore a value that `to_json` converted."""
    if isinstance(value, list):
        return [from_json(each) for each in value]
    if not isinstance(value, dict):
        return value
    if MARK not in value:
        return {key: from_json(each) for key, each in value.items()}
    dtype, shape, text = value[MARK]
    return np.frombuffer(base64.b64decode(text), dtype).reshape(shape).copy()[()]
