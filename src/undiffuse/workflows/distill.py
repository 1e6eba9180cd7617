"""From a model to a student that samples in a call or two."""

from __future__ import annotations

import copy
import os
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import CLEAN, Draws, Spectrum
from undiffuse.core.clusters import Clusters
from undiffuse.core.denoiser import absent
from undiffuse.core.devices import send
from undiffuse.core.flowmap import ladder
from undiffuse.core.heads import Head
from undiffuse.core.level import per_item
from undiffuse.data.batches import batch_rows, spans
from undiffuse.data.conditions import read_conditions
from undiffuse.data.items import Items
from undiffuse.data.sources import class_indices
from undiffuse.errors import InputError, choose
from undiffuse.model import Model, load
from undiffuse.model.frames import Frames
from undiffuse.model.generation import Generation
from undiffuse.sampling import DEIS, solve
from undiffuse.settings import Distilling, Sampling
from undiffuse.storage.config import Config, build_denoiser
from undiffuse.training.loop import Batch
from undiffuse.workflows import methods, sizing
from undiffuse.workflows.feed import UNLABELLED
from undiffuse.workflows.gauge import FEWEST, Gauge, headline
from undiffuse.workflows.run import Output, Run

ROUGH_CALLS = 10  # For the teacher's samples that are only learned from.
MOST_CLUSTERS = 512
MOST_VALUES = 2**26  # In the teacher's samples that are kept.
Pool = tuple[Tensor, Tensor | None]


class Distillation(Run):
    """One distillation. The arguments are those of `distill`."""

    settings: Distilling

    def __init__(
        self,
        teacher: Model,
        data: Any,
        output: Output,
        settings: Distilling,
        *,
        labels: Any = None,
        **how: Any,
    ) -> None:
        super().__init__(output, settings, teacher.device, **how)
        self.identify("settings", settings.summary())
        self._digests = {"the teacher": teacher.digest(), "the data": "", "the labels": ""}
        name, layout = settings.method, teacher.codec.layout
        choose(methods.METHODS, name, "method")
        teacher.density("Distilling")
        methods.studying(teacher.config, name, teacher.denoiser.prior, settings.steps)
        self._conditions = teacher.conditions(Sampling(condition=settings.condition))
        shuffled = self._shuffled_conditions(teacher)
        cut = None if data is None else self._read(teacher, data, labels)
        self.inputs(self._digests)
        shared = ("guidance", "guide", "guidance_interval")
        self._sampling = {key: getattr(settings, key) for key in shared}
        # A seed apart from any that `sample` is likely to get, so that its noises are fresh.
        asked = Sampling(
            **self._sampling,
            seed=settings.seed ^ 2**62,
            precision=settings.precision,
            condition=shuffled,
        )
        self.teacher, self._generation = teacher, Generation(teacher, asked)
        self._calls = self.planned("calls", lambda: sizing.calls(teacher, settings, self.precision))
        self.batch_size = settings.batch_size or self.planned(
            "batch", lambda: sizing.batch_size(layout, settings, self.device)
        )

        count = self._afford(0.04, most=512 if layout.spatial else 2000)
        reference = self._samples(self._generation, count)[0]
        self.gauge = Gauge(
            teacher.codec.encode(teacher.codec.decode(reference)), settings.seed, shuffled
        )
        init = self.initial(
            copy.deepcopy(teacher.denoiser.bare)
            if teacher.config.network["kind"] == "custom"
            else None
        )
        config, prior = self._extend(init) if init else self._plan(reference.cpu())
        head, rate = self._pupil(config, prior), settings.learning_rate
        lesson = methods.lesson(config, head, self._generation.guided, rate, self.precision)
        if init:  # Only now, so that the fake scores have started as the teacher.
            head.load_state_dict(init.denoiser.state_dict())
        if name == "vsd":
            source = self._pooled((reference, None))
        elif name == "kd":
            source = self._pooled(self._pairs(config, head, self._afford(0.3, ROUGH_CALLS)))
        else:
            source = cut or self._pooled(self._rough_samples(0.15))
        self.prepare(config, head, *lesson, self._labelled(source))

    def _shuffled_conditions(self, teacher: Model) -> np.ndarray | None:
        """As many as are ever sampled for, so that the first few stand for all."""
        if not (codec := teacher.config.condition):
            return None
        if self.settings.condition is None:
            raise InputError("The teacher has a --condition: give those that the student is for.")
        values = read_conditions(self.settings.condition, codec)
        self._digests["the condition"], self._count = (
            Items(values, "").digest()["the data"],
            len(values),
        )
        order = np.random.default_rng(self.settings.seed).permutation(len(values))
        return values[order[: MOST_VALUES // codec.layout.size]]

    def _extend(self, init: Model) -> tuple[Config, Spectrum]:
        own, settings = init.config, self.settings
        then = own.student and (own.student.method, own.student.guidance, own.network, own.codec)
        now = (
            settings.method,
            self._generation.guidance,
            self.teacher.config.network,
            self.teacher.codec,
        )
        if then != now or settings.steps:
            raise InputError(
                "--init must be a student of this teacher, with the same --method and guidance. "
                "It brings its own --steps."
            )
        return own, init.denoiser.prior

    def _plan(self, reference: Tensor) -> tuple[Config, Spectrum]:
        """The student's config and prior. Labels choose a mode as clusters do, so they get none."""
        teacher, name, count = self.teacher, self.settings.method, 0
        own = teacher.denoiser.prior
        prior = own = own if own.mean.ndim else Spectrum.fit(reference)
        if name == "vsd" and teacher.labels(None, 1) is None:
            items = self._rough_samples(0.08, 20 * MOST_CLUSTERS)[0].cpu()
            prior = Clusters.around(items, count := max(1, len(items) // 20))
        config = methods.studying(teacher.config, name, own, self.settings.steps, count)
        assert config.student
        student = replace(config.student, guidance=self._generation.guidance)
        return replace(config, student=student), prior

    def _read(self, teacher: Model, data: Any, labels: Any) -> Callable[[int], Pool] | None:
        """Batches of the data, as the teacher was trained on them."""
        classes = list(teacher.config.classes)
        items = teacher.read(
            data, self.settings, shaped=not teacher.crop, labels=labels if classes else "none"
        )
        self._digests |= items.digest()
        cut = Frames(teacher, items, None).cutter()
        if self._conditions and self._count != len(items):
            raise InputError(f"--condition has {self._count} items, and the data {len(items)}.")
        indices = None if items.labels is None else class_indices(items.labels, classes)

        def source(number: int) -> Pool:
            seed = self.settings.seed
            rows = batch_rows(np.arange(len(items)), self.batch_size, seed, number)
            x = teacher.codec.encode(cut(rows, np.random.default_rng([seed, number])))
            if self._conditions:
                return send(x, self.device), self._conditions(rows)
            return send(x, self.device), None if indices is None else send(
                indices[rows], self.device
            )

        # Noisy items, or those of unknown classes, do not lie where the teacher's flow does.
        unknown = (classes and indices is None) or (self._conditions and teacher.crop)
        return None if teacher.codec.noise or unknown else source

    def _afford(self, share: float, calls: int | None = None, most: int = 2**17) -> int:
        """How many samples that share of the budget pays for."""
        calls = (calls or self.teacher.config.sampler.steps) * (1 + bool(self._generation.guidance))
        most = min(most, MOST_VALUES // self.teacher.codec.layout.size)
        return max(FEWEST, min(most, int(share * self._calls / calls)))

    def _rough_samples(self, share: float, most: int = 2**17) -> Pool:
        steps = ROUGH_CALLS if self.teacher.codec.layout.spatial else None
        asked = replace(self._generation.asked, steps=steps, seed=self.settings.seed ^ 2**61)
        return self._samples(Generation(self.teacher, asked), self._afford(share, steps, most))

    def _samples(self, generation: Generation, count: int) -> Pool:
        parts = []
        for rows in spans(count, generation.batch_size):
            (end,) = deque(generation.states(rows), maxlen=1)
            parts.append((end.x, generation.start(rows)[1]))
        return _joined(parts)

    @torch.no_grad()
    def _pairs(self, config: Config, head: Head, count: int) -> Pool:
        """Starts from the student's prior, and where the teacher's ODE takes them."""
        generation, parts = self._generation, []
        places = torch.linspace(1, 0.1, ROUGH_CALLS, dtype=torch.float64)
        levels = [*(ladder(place, config.sampler.span) for place in places), CLEAN]
        for rows in spans(count, generation.batch_size):
            z, labels, draws = generation.start(rows)
            x, labels = head.prior.colour(z, levels[0]), _hidden(labels, draws)
            end = solve(generation.guided, x, levels, DEIS(), labels)
            parts.append((torch.stack([x, end], 1), labels))
        return _joined(parts)

    def _pupil(self, config: Config, prior: Spectrum) -> Head:
        """With the teacher's weights. The layer that sees the target is new, and starts at 0."""
        own = self.teacher.denoiser
        custom = config.network["kind"] == "custom"
        head = copy.deepcopy(own) if custom else build_denoiser(config)
        head.prior = copy.deepcopy(prior)
        head.network.load_state_dict(own.network.state_dict(), strict=False)
        head.precision = self.precision
        return head.to(self.device).requires_grad_()

    def _pooled(self, pool: Pool) -> Callable[[int], Pool]:
        def source(number: int) -> Pool:
            rows = batch_rows(np.arange(len(pool[0])), self.batch_size, self.settings.seed, number)
            rows = send(torch.from_numpy(rows), self.device)  # type: ignore[assignment]
            return pool[0][rows], None if pool[1] is None else pool[1][rows]

        return source

    def _labelled(self, source: Callable[[int], Pool]) -> Callable[[int], Batch]:
        def batch(number: int) -> Batch:
            size, (items, labels) = self.batch_size, source(number)
            draws, own = (
                Draws([self.settings.seed, number, k], range(size), size, self.device)
                for k in (2, 3)
            )
            if labels is None and self._conditions:
                labels = self._conditions(
                    batch_rows(np.arange(self._count), size, self.settings.seed, number)
                )
            if labels is None and self.teacher.config.classes:
                labels = self._generation.labels(own.uniform())
            return items, labels if self.settings.method == "kd" else _hidden(labels, own), draws

        return batch

    def report(self, kept: dict[str, Any]) -> dict[str, Any]:
        assert self.gauge
        rows = [
            {
                "steps": steps,
                "student": self.gauge.at(self.model, steps),
                "teacher": self.gauge.at(self.teacher, steps, **self._sampling),
            }
            for steps in headline(self.model)
        ]
        return {"comparison": rows}


def _hidden(labels: Tensor | None, draws: Draws) -> Tensor | None:
    if labels is None:
        return None
    return labels.where(
        per_item(draws.uniform(), labels).to(labels.device) >= UNLABELLED, absent(labels)
    )


def _joined(parts: list[Pool]) -> Pool:
    items, labels = zip(*parts, strict=True)
    return torch.cat(items), None if labels[0] is None else torch.cat(labels)


def distill(
    model: Model | str | os.PathLike[str],
    data: Any = None,
    output: Output = None,
    *,
    labels: Any = None,
    force: bool = False,
    resume: bool = False,
    **settings: Any,
) -> Model:
    """A student of `model` that samples in one or two calls.

    `data` and `labels` are as for `train`. vsd and kd use none, and without any the other methods
    use the teacher's samples. `settings` are the fields of `undiffuse.settings.Distilling`.
    """
    asked = Distilling(**settings)
    teacher = model if isinstance(model, Model) else load(model, device=asked.device)
    return Distillation(
        teacher, data, output, asked, labels=labels, force=force, resume=resume
    ).complete()
