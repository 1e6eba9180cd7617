"""The protocol of a report, and the usual report, which compares samples with real items."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from undiffuse.report.general import Measure
from undiffuse.report.page import Section
from undiffuse.report.sets import Sets
from undiffuse.report.verdict import Conclusion, advice, verdict


class Report(Protocol):
    """A sequence of sections, each of which is measured when the iteration reaches it."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Section]: ...

    def conclude(self, figures: dict[str, Any], faults: list[str]) -> Conclusion:
        """Return the verdict and advice, given each section's figures and faults."""


class Comparison:
    """A `Report` with a section for each of `measures`.

    Its advice opens with `first`. It suggests distillation only if the kind `distils`.
    """

    def __init__(
        self, sets: Sets, measures: Sequence[Measure], first: Sequence[str], distils: bool
    ) -> None:
        self._sets, self._measures, self._first = sets, measures, first
        self._distils = distils and sets.model.config.sampler.has_score

    def __len__(self) -> int:
        return len(self._measures)

    def __iter__(self) -> Iterator[Section]:
        return (measure(self._sets) for measure in self._measures)

    def conclude(self, figures: dict[str, Any], faults: list[str]) -> Conclusion:
        sets, config = self._sets, self._sets.model.config
        head = {
            "copied_fraction": figures["copying"]["copied_fraction"]["samples"],
            "items": len(sets.samples),
            "is_training_data": sets.is_training_data,
        }
        tips = advice(head | figures, config.training, faults, self._distils)
        return Conclusion(verdict(head | figures), [*self._first, *tips], head)
