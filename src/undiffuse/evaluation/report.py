"""Is a model any good? One page, and the same figures as a dictionary."""

import math
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from undiffuse.data.writers import refuse_existing, staged
from undiffuse.errors import InputError
from undiffuse.evaluation import general, images
from undiffuse.evaluation.copying import copying
from undiffuse.evaluation.fields import fields
from undiffuse.evaluation.page import Section, page
from undiffuse.evaluation.sets import Sets
from undiffuse.evaluation.verdict import advice, verdict
from undiffuse.model import Model, load
from undiffuse.settings import Evaluating


def _plan(sets: Sets) -> list[Callable[[Sets], Section]]:
    if sets.model.codec.tabular:
        from undiffuse.evaluation import columns  # Only tables wait for pandas.

        first, show = [columns.columns, *[columns.utility] * bool(sets.asked.target)], columns.pairs
    else:
        first, show = [images.gallery, *[images.dino] * images.are_images(sets)], images.pairs
    last = [] if sets.model.codec.tabular else [fields]
    copies = partial(copying, show=partial(show, sets))
    return [*first, general.quality, copies, general.steps, general.curves, general.levels, *last]


def _finite(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list):
        return [*map(_finite, value)]
    return None if isinstance(value, float) and not math.isfinite(value) else value


class Report:
    """Iterate over it for (share done, what was done), then call `finish`."""

    def __init__(
        self, model: Model, data: Any, output: Any, asked: Evaluating, force: bool
    ) -> None:
        self.model, self.data, self.asked = model, data, asked
        self.output = None if output is None else Path(output)
        if self.output and self.output.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"The report is a web page: end {output} in .html.")
        if self.output:
            refuse_existing(self.output, force)
        if asked.target and not model.codec.tabular:
            raise InputError("--target names a column, and this model is not of a table.")

    def __iter__(self) -> Iterator[tuple[float, str]]:
        self.sets, self.sections = Sets.gather(self.model, self.data, self.asked), []
        for number, measure in enumerate(plan := _plan(self.sets), 1):
            self.sections.append(measure(self.sets))
            yield number / len(plan), self.sections[-1].title

    def finish(self) -> dict[str, Any]:
        config, sets = self.model.config, self.sets
        figures: dict[str, Any] = {"items": len(sets.samples), "is_training_data": sets.own}
        figures |= {section.name: section.figures for section in self.sections if section.name}
        words, tips = verdict(figures), [*advice(figures, config.training, bool(config.student))]
        if self.model.codec.noise:
            tips.insert(
                0, "The model makes clean items, and noisy DATA is bound to differ from those."
            )
        if self.output:
            with staged(self.output) as scratch:
                scratch.write_text(page(words, tips, self.sections), "utf-8")
        copied = figures["copying"]["copied_fraction"]["samples"]
        return _finite({"verdict": words, "advice": tips, "copied_fraction": copied} | figures)


def evaluate(
    model: Model | str | os.PathLike[str],
    data: Any,
    output: str | os.PathLike[str] | None = None,
    *,
    force: bool = False,
    device: str = "auto",
    **settings: Any,
) -> dict[str, Any]:
    """A verdict, advice and figures; with `output`, also as a web page.

    Give the training data as `data`: its held-out items are found again. `settings` are the fields
    of `undiffuse.settings.Evaluating`.
    """
    model = model if isinstance(model, Model) else load(model, device=device)
    report = Report(model, data, output, Evaluating(**settings), force)
    for _ in report:
        pass
    return report.finish()
