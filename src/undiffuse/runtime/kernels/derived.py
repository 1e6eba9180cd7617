"""A cache of tensors that are computed from a network's weights, within a budget of memory."""

from collections.abc import Callable, Hashable
from threading import RLock
from typing import NamedTuple

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

PROBES = 8  # The filters whose values are compared at each use.


class _Entry(NamedTuple):
    derived: Tensor
    size: int
    stamp: Hashable
    probes: Tensor


def _version(weight: Tensor) -> int:
    return -1 if weight.is_inference() else weight._version


def _probes(weight: Tensor) -> Tensor:
    return weight.detach()[:: max(1, len(weight) // PROBES)]


class DerivedWeights:
    """This cache keeps a derived tensor for as long as its weight lives and does not change.

    A change is seen in the weight's version. Writing to `weight.data`, as merging a LoRA does,
    leaves that alone, so some of the weight's values are compared too. A full cache keeps what it
    has: a network uses its layers in turn, so evicting the oldest would only ever miss.

    Args:
        budget: The most bytes to keep.
    """

    def __init__(self, budget: int) -> None:
        self.budget, self._entries, self._lock = budget, WeakIdKeyDictionary(), RLock()

    @property
    def size(self) -> int:
        """The bytes that are kept now."""
        with self._lock:  # Another thread's new entry would end the iteration with an error.
            return sum(entry.size for forms in self._entries.values() for entry in forms.values())

    def can_keep(self, weight: Tensor, form: Hashable, size: int) -> bool:
        """Return whether that `form` of the weight, of `size` bytes, is kept or would be."""
        return form in self._entries.get(weight, ()) or self.size + size <= self.budget

    def get(
        self,
        weight: Tensor,
        form: Hashable,
        variant: Hashable,
        derive: Callable[[], Tensor],
        size: int,
    ) -> Tensor:
        """Return the result of `derive`, from the cache if it is there.

        Args:
            weight: The tensor that the result is computed from.
            form: The name of the result. Several forms of one weight are kept side by side.
            variant: Anything else that the result depends on. Only the latest is kept.
            derive: The function that computes the result.
            size: The result's bytes.
        """
        entry, stamp = self._entries.get(weight, {}).get(form), (_version(weight), variant)
        if entry and entry.stamp == stamp and entry.probes.equal(_probes(weight)):
            return entry.derived
        derived = derive()
        with self._lock:
            if self.can_keep(weight, form, size):
                entry = _Entry(derived, size, stamp, _probes(weight).clone())
                self._entries.setdefault(weight, {})[form] = entry
        return derived
