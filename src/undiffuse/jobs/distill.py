"""Distilling a model into a student that samples in one or two network calls."""

import copy
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from undiffuse.backbones.custom import custom_module, find_backbone
from undiffuse.backbones.sizing import Allowance
from undiffuse.core import Prior, Spectrum
from undiffuse.errors import InputError
from undiffuse.jobs.checkpoints import Checkpointer
from undiffuse.jobs.loading import open_model, with_guide
from undiffuse.jobs.monitors import Metrics, SampleDistance
from undiffuse.jobs.run import Run, budget_of
from undiffuse.jobs.task import Task
from undiffuse.jobs.teacher import prepare_teacher
from undiffuse.kinds import kind_of
from undiffuse.parts import ModelParts
from undiffuse.parts.samplers import Student
from undiffuse.recipes import METHODS, Method
from undiffuse.recipes.teacher import Teacher
from undiffuse.runtime.devices import pick_precision
from undiffuse.settings import Distilling, ModelSource, PathName
from undiffuse.settings.shared import Guiding
from undiffuse.storage.assembly import build_denoiser


def distillation(
    source: ModelSource,
    data: Any,
    output: PathName | None,
    settings: Distilling,
    started: float | None = None,
) -> Run:
    """Build a student of the model `source`, and return a run that is ready to start.

    `started` is the `time.monotonic` at which the run's time began to count, if not now.
    """
    budget = budget_of(settings, started)
    _refuse_teachers_folder(output, source, settings.guide)
    model = open_model(source, settings.device)
    kind_of(model).require("distill")
    precision = pick_precision(settings.precision, model.device)
    checkpointer = Checkpointer(output, settings, model.device)
    asked_for_guidance = settings.guidance not in (None, 1, model.config.sampler.usual_guidance)
    if settings.guidance is None:
        settings = replace(settings, guidance=model.config.sampler.usual_guidance)
    checkpointer.same_settings(settings)

    method, custom = METHODS.find(settings.method), copy.deepcopy(custom_module(model))
    backbone = find_backbone(model.config.network, custom)
    model.require_score("Distilling")
    method.check(settings.steps)
    if method.aimed:
        backbone.aimed(model.config.network)
    guidance = with_guide(settings, model.device).among(Guiding)
    allowance = Allowance(settings, model.device, precision, given_network=True)
    teacher = prepare_teacher(model, data, settings, guidance, allowance, checkpointer)

    # Guided samples are meant to differ from the data.
    if not checkpointer.planned("matches_data", lambda: not asked_for_guidance):
        teacher.real = None
    no_features = checkpointer.planned("hindrance", lambda: _why_no_features(teacher))
    if not no_features:
        load_features = teacher.generation.teaching.load_features
        teacher.perception = load_features() if load_features else None

    init = checkpointer.initial_model(settings.init, copy.deepcopy(custom))
    saved = checkpointer.saved_config()
    earlier = saved or (init or model).config
    teacher.teaches_known_values = earlier.known_cells
    if saved and isinstance(saved.sampler, Student):
        student, prior = saved.sampler, checkpointer.saved_prior()
    else:
        student, fit = (
            _continued_student(init, teacher, settings)
            if init
            else _new_student(method, teacher, settings)
        )
        prior = fit.state_dict()
    config = replace(model.config, sampler=student, fitted_prior=True, calibrations=[])
    config = replace(config, known_cells=earlier.known_cells)
    head = build_denoiser(config, custom)
    if prior:  # A finished run has no checkpoint, and its model is only opened.
        head.prior.load_state_dict(prior)
    # The layer that sees the target is new, and starts at 0.
    head.load_state_dict(model.denoiser.learned(), strict=False)
    head = head.to(model.device).requires_grad_().at_precision(precision)
    flow = student.flow_map(head)
    # Without dropout, so that the student and its target are one function.
    objective = method.objective_with_data(flow, teacher, student).eval()
    if init:  # Only now, so that any copies in the objective have started as the teacher.
        head.load_state_dict(init.denoiser.state_dict())

    monitor = _monitor(teacher, settings.seed)

    def report(trained: ModelParts, kept: Metrics, last: Metrics) -> dict[str, Any]:
        rows = [
            {
                "steps": k,
                "student": monitor.at(trained, k, {}),
                "teacher": monitor.at(model, k, guidance),
            }
            for k in student.headline_counts
        ]
        return {"comparison": rows, "compared_with_data": teacher.real is not None}

    rate = settings.learning_rate or method.default_rate(backbone.rate_factor)
    task = Task(
        config=config,
        denoiser=head,
        objective=objective,
        optimisers=method.optimisers(objective, rate, precision),
        batches=method.batches(teacher, flow, student),
        batch_size=teacher.batch_size,
        monitor=monitor,
        report=report,
        attachments=teacher.generation.teaching.student_attachments,
        notices=[f"{no_features} Without it, samples will be grainier."] if no_features else [],
        opening=f"Student of {model.parameters:,} parameters, by {method.name} on {model.device}.",
    )
    return Run(task, settings, budget, checkpointer)


def _why_no_features(teacher: Teacher) -> str:
    """Return the reason why the teacher's perceptual features cannot be loaded, if any."""
    try:
        if load_features := teacher.generation.teaching.load_features:
            load_features()
    except InputError as error:
        return str(error)
    return ""


def _monitor(teacher: Teacher, seed: int) -> SampleDistance:
    """Build the validation, which compares the student's samples with the reference.

    It uses the teacher's perceptual features if there are any, as random features miss what those
    see.
    """
    model, perceive = teacher.generation.model, teacher.perception
    given = teacher.generation.rounded(teacher.reference), seed, teacher.generation.conditions.items
    if perceive is None:
        return SampleDistance(*given)

    @torch.no_grad()
    def describe(items: Tensor) -> Tensor:
        parts = (perceive(part.to(model.device))[-1] for part in items.split(32))
        return torch.cat([part.float().flatten(2).mean(2) for part in parts]).cpu()

    return SampleDistance(*given, describe)


def _refuse_teachers_folder(output: PathName | None, *teachers: ModelSource | None) -> None:
    paths = [Path(path).resolve() for path in teachers if isinstance(path, str | os.PathLike)]
    if output is not None and Path(output).resolve() in paths:
        raise InputError(f"The student would replace its teacher in {output}: choose another name.")


def _new_student(method: Method, teacher: Teacher, settings: Distilling) -> tuple[Student, Prior]:
    """Return the sampler and the prior of a new student."""
    model = teacher.generation.model
    fitted = model.config.fitted_prior
    spectrum = model.denoiser.gaussian_prior if fitted else Spectrum.fit(teacher.reference.cpu())
    start = method.starting_prior(teacher)
    student = method.student(model.config.sampler.span, spectrum, settings.steps, start)
    student = replace(student, guidance=teacher.generation.guidance)
    return student, start.prior if start else spectrum


def _continued_student(
    init: ModelParts, teacher: Teacher, settings: Distilling
) -> tuple[Student, Prior]:
    """Return the sampler and the prior of the student `init`, which is trained further."""
    student, model = init.config.sampler, teacher.generation.model
    if (
        not isinstance(student, Student)
        or (student.method, student.guidance) != (settings.method, teacher.generation.guidance)
        or (init.config.network, init.codec) != (model.config.network, model.codec)
        or settings.steps
    ):
        raise InputError(
            "`init` must be a student of this teacher, with the same `method` and guidance. It "
            "brings its own `steps`."
        )
    return student, init.denoiser.prior
