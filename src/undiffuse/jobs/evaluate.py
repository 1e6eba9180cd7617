"""Is a model any good? One page, and the same figures as a dictionary."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from undiffuse.errors import InputError
from undiffuse.files.output import refuse_existing, staged
from undiffuse.kinds import kind_of
from undiffuse.parts import ModelParts
from undiffuse.report.page import Section, render
from undiffuse.settings import Evaluating, PathName


def _finite(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: _finite(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return [*map(_finite, value)]
    return None if isinstance(value, float) and not math.isfinite(value) else value


class Evaluation:
    """Iterate over it for (share done, what was done), then call `finish`."""

    def __init__(
        self, model: ModelParts, data: Any, output: PathName | None, settings: Evaluating
    ) -> None:
        kind = kind_of(model, settings)
        self._output = None if output is None else Path(output)
        if self._output:
            if self._output.suffix.lower() not in (".html", ".htm"):
                raise InputError(f"The report is a web page: end {output} in .html.")
            refuse_existing(self._output, settings.force)
        self._report = kind.report(model, data, settings)
        self._sections: list[Section] = []

    def __iter__(self) -> Iterator[tuple[float, str]]:
        for section in self._report:
            self._sections.append(section)
            yield len(self._sections) / len(self._report), section.title

    def finish(self) -> dict[str, Any]:
        sections = self._sections
        figures = {section.name: section.figures for section in sections if section.name}
        faults = [section.fault for section in sections if section.fault]
        verdict, advice, head = self._report.conclude(figures, faults)
        if self._output:
            with staged(self._output) as scratch:
                scratch.write_text(render(verdict, advice, sections), "utf-8")
        return _finite({"verdict": verdict, "advice": advice} | head | figures)
