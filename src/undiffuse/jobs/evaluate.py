"""Evaluating a model, as a web page and as a dictionary of the same figures."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from undiffuse.errors import InputError
from undiffuse.files.disk.output import refuse_existing, staged
from undiffuse.kinds import kind_of
from undiffuse.parts import ModelParts
from undiffuse.report.page import Figure, Section, render
from undiffuse.report.verdict import AFTER_A_LEAK, leaks, sharing
from undiffuse.settings import Evaluating, PathName


def _finite(value: Any) -> Any:
    """Replace NaN and infinity by None throughout, as JSON has neither."""
    if isinstance(value, dict):
        return {key: _finite(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return [*map(_finite, value)]
    return None if isinstance(value, float) and not math.isfinite(value) else value


class Evaluation:
    """An evaluation yields (share done, section's title) as it works. Then call `finish`."""

    def __init__(
        self, model: ModelParts, data: Any, output: PathName | None, settings: Evaluating
    ) -> None:
        kind_of(model).require("evaluate")
        kind = kind_of(model, settings)
        self._output = None if output is None else Path(output)
        if self._output:
            if self._output.suffix.lower() not in (".html", ".htm"):
                raise InputError(f"The report is a web page: end {output} in .html.")
            refuse_existing(self._output, settings.force)
        self._report = kind.report(model, data, settings)
        self._sections: list[Section] = []
        self._show_real = settings.show_real

    def __iter__(self) -> Iterator[tuple[float, str]]:
        for section in self._report:
            self._sections.append(section)
            yield len(self._sections) / len(self._report), section.title

    def finish(self) -> dict[str, Any]:
        """Write the page if there is an output, and return the verdict, advice and figures."""
        sections = self._sections
        figures = {section.name: section.figures for section in sections if section.name}
        faults = [section.fault for section in sections if section.fault]
        verdict, advice, head = self._report.conclude(figures, faults)
        reasons = leaks(head | figures, sections)
        if reasons:  # Samples that give real items away look real, which is no merit.
            verdict, advice = reasons[0], [AFTER_A_LEAK, *faults]
        provisos = [section.proviso for section in sections if section.proviso]
        answer = sharing(head | figures, reasons, provisos)
        if self._output:
            lines = [*[verdict] * (not reasons), *advice, *self._real_content()]
            with staged(self._output) as scratch:
                scratch.write_text(render(answer, lines, sections), "utf-8")
        top = {"sharing": answer, "leaks": reasons, "verdict": verdict, "advice": advice}
        return _finite(top | head | figures)

    def _real_content(self) -> list[str]:
        """Return a warning if the page itself shows real data."""
        elements = (element for section in self._sections for element in section.elements)
        if any(isinstance(element, Figure) and element.real for element in elements):
            return ["This page shows training images or charts of real data: keep it as private."]
        return ["This page shows real rows: keep it as private as the data."] * self._show_real
