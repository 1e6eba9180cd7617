"""Values as a file stores them: stored = (value - add_offset) / scale_factor, with a fill value."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from undiffuse.files.metadata.variables import Variable


@dataclass
class Packing:
    """The dtype, scale, offset and fill value with which one variable is stored.

    Attributes:
        attributes: The CF attributes that tell a reader how to unpack the values.
        clipped: How many values so far lay beyond what `dtype` holds.
    """

    dtype: np.dtype
    attributes: dict[str, Any]
    clipped: int = 0

    @classmethod
    def of(cls, variable: Variable, dtype: Any) -> "Packing":
        """Choose how to store values of `dtype`: as they are, unless their source was packed."""
        dtype = np.dtype({"bool": "uint8", "float16": "float32"}.get(np.dtype(dtype).name, dtype))
        names = ("scale_factor", "add_offset", "_FillValue", "missing_value")
        own = {name: variable.encoding[name] for name in names if name in variable.encoding}
        stored = np.dtype(variable.encoding.get("dtype", dtype))
        if dtype.kind != "f" or not own or stored.kind not in "iuf":
            stored, own = dtype, {name: own[name] for name in names[2:] if name in own}
        if stored.kind == "f" and not set(own) & set(names[2:]):
            own["_FillValue"] = np.nan
        for name in set(own) & set(names[2:]):
            with np.errstate(all="ignore"):
                own[name] = np.asarray(own[name]).astype(stored)[()]
        return cls(stored, own)

    @property
    def _marks(self) -> list[Any]:
        names = ("_FillValue", "missing_value")
        return [mark for name in names for mark in np.ravel(self.attributes.get(name, []))]

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        if not {"scale_factor", "add_offset"} & set(self.attributes):
            return values
        offset, scale = self.attributes.get("add_offset", 0), self.attributes.get("scale_factor", 1)
        return (values.astype(np.float64) - offset) / scale

    def holds(self, values: np.ndarray) -> bool:
        """Return whether `pack` would lose no more of `values` than its rounding."""
        if self.dtype.kind == "f" or values.dtype.kind != "f":
            return True
        whole, limits = np.rint(self._scaled(values)), np.iinfo(self.dtype)
        inside = (whole >= limits.min) & (whole <= limits.max)
        return bool((inside | (np.isnan(whole) & bool(self._marks))).all())

    def pack(self, values: np.ndarray) -> np.ndarray:
        """Pack values for storage. Only NaN becomes the fill value, and none wraps around."""
        if values.dtype.kind != "f":
            return values.astype(self.dtype, copy=False)
        scaled, gaps = self._scaled(values), np.isnan(values)
        if self.dtype.kind != "f":
            if gaps.any() and not self._marks:  # It is too late for a _FillValue.
                self.attributes["missing_value"] = self.dtype.type(np.iinfo(self.dtype).min)
            scaled = self._whole(scaled.astype(np.float64, copy=False))
        if gaps.any():
            scaled = np.where(gaps, self._marks[0], scaled)
        return scaled.astype(self.dtype, copy=False)

    def _whole(self, scaled: np.ndarray) -> np.ndarray:
        """Round to integers that `dtype` holds, stepping off any fill value."""
        low, high, marks = np.iinfo(self.dtype).min, np.iinfo(self.dtype).max, self._marks
        while low in marks:
            low += 1
        while high in marks:
            high -= 1
        whole = np.rint(scaled)
        self.clipped += int(((whole < low) | (whole > high)).sum())
        whole = whole.clip(low, min(high, 2**63 - 1024))  # The greatest that a float64 holds.
        for mark in marks:
            struck = whole == mark
            whole[struck] += np.where(scaled[struck] < mark, -1, 1)
        return whole
