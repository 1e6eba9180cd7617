"""From a model to a student that samples in a call or two."""

from __future__ import annotations

import copy
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from undiffuse.core import Spectrum
from undiffuse.core.clusters import Clusters
from undiffuse.core.heads import Head
from undiffuse.errors import InputError, choose
from undiffuse.model import Model, load
from undiffuse.model.generation import Generation
from undiffuse.settings import Distilling, Sampling
from undiffuse.storage.config import Config, build_denoiser
from undiffuse.workflows import methods, sizing
from undiffuse.workflows.gauge import Gauge, headline
from undiffuse.workflows.material import Material
from undiffuse.workflows.pools import Pools
from undiffuse.workflows.run import Output, Run

MOST_CLUSTERS = 512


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
        name, layout, seed = settings.method, teacher.codec.layout, settings.seed
        choose(methods.METHODS, name, "method")
        teacher.density("Distilling")
        methods.studying(teacher.config, name, teacher.denoiser.prior, settings.steps)
        usual = self.planned("batch", lambda: sizing.batch_size(layout, settings, self.device))
        self.teacher, self.batch_size = teacher, settings.batch_size or usual
        material = Material(teacher, data, labels, settings, self.batch_size)
        self.inputs(material.digests)

        shared = ("guidance", "guide", "guidance_interval")
        self._guidance = {key: getattr(settings, key) for key in shared}
        # A seed apart from any that `sample` is likely to get, so that its noises are fresh.
        asked = Sampling(
            seed=seed ^ 2**62, precision=settings.precision, condition=material.shuffled
        )
        calls = self.planned("calls", lambda: sizing.calls(teacher, settings, self.precision))
        self._pools = pools = Pools(Generation(teacher, replace(asked, **self._guidance)), calls)
        reference = pools.samples(0.04, 512 if layout.spatial else 2000, rough=False)[0]
        decoded = teacher.codec.decode(reference)
        self.gauge = Gauge(teacher.codec.encode(decoded), seed, material.shuffled)

        custom = teacher.config.network["kind"] == "custom"
        init = self.initial(copy.deepcopy(teacher.denoiser.bare) if custom else None)
        config, prior = self._extend(init) if init else self._plan(reference.cpu())
        head, rate = self._pupil(config, prior), settings.learning_rate
        lesson = methods.lesson(config, head, pools.way.guided, rate, self.precision)
        if init:  # Only now, so that the fake scores have started as the teacher.
            head.load_state_dict(init.denoiser.state_dict())
        if name == "vsd":
            source = material.pooled(reference, None)
        elif name == "kd":
            source = material.pooled(*pools.pairs(0.3, head.prior, config.sampler.span))
        else:
            source = material.data or material.pooled(*pools.samples(0.15))
        self.prepare(config, head, *lesson, material.batches(source, hiding=name != "kd"))

    def _extend(self, init: Model) -> tuple[Config, Spectrum]:
        own, settings = init.config, self.settings
        then = own.student and (own.student.method, own.student.guidance, own.network, own.codec)
        now = (
            settings.method,
            self._pools.way.guidance,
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
            items = self._pools.samples(0.08, 20 * MOST_CLUSTERS)[0].cpu()
            prior = Clusters.around(items, count := max(1, len(items) // 20))
        config = methods.studying(teacher.config, name, own, self.settings.steps, count)
        assert config.student
        student = replace(config.student, guidance=self._pools.way.guidance)
        return replace(config, student=student), prior

    def _pupil(self, config: Config, prior: Spectrum) -> Head:
        """With the teacher's weights. The layer that sees the target is new, and starts at 0."""
        own = self.teacher.denoiser
        custom = config.network["kind"] == "custom"
        head = copy.deepcopy(own) if custom else build_denoiser(config)
        head.prior = copy.deepcopy(prior)
        head.network.load_state_dict(own.network.state_dict(), strict=False)
        head.precision = self.precision
        return head.to(self.device).requires_grad_()

    def report(self, kept: dict[str, Any]) -> dict[str, Any]:
        assert self.gauge
        rows = [
            {
                "steps": steps,
                "student": self.gauge.at(self.model, steps),
                "teacher": self.gauge.at(self.teacher, steps, **self._guidance),
            }
            for steps in headline(self.model)
        ]
        return {"comparison": rows}


def refuse_own_folder(output: Output, *teachers: Any) -> None:
    paths = (Path(each).resolve() for each in teachers if isinstance(each, str | os.PathLike))
    if output is not None and Path(output).resolve() in paths:
        raise InputError(f"The student would replace its teacher in {output}: choose another name.")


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
    refuse_own_folder(output, model, asked.guide)
    teacher = model if isinstance(model, Model) else load(model, device=asked.device)
    return Distillation(
        teacher, data, output, asked, labels=labels, force=force, resume=resume
    ).complete()
