"""From a model to a student that samples in a call or two."""

import copy
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from undiffuse.backbones.custom import custom_module, find_backbone
from undiffuse.backbones.sizing import Allowance
from undiffuse.core import Condition, Level, Spectrum
from undiffuse.errors import InputError
from undiffuse.files.items import Items
from undiffuse.jobs import sample
from undiffuse.jobs.checkpoints import Checkpointer
from undiffuse.jobs.loading import open_model, with_guide
from undiffuse.jobs.monitors import Metrics, SampleDistance
from undiffuse.jobs.run import Run, budget_of
from undiffuse.jobs.task import Task
from undiffuse.kinds import kind_of
from undiffuse.parts import ModelParts
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.parts.batches.labels import class_indices
from undiffuse.parts.generation import Conditions
from undiffuse.parts.generation.matching import matched_condition
from undiffuse.parts.samplers import Student
from undiffuse.recipes import METHODS, Method
from undiffuse.recipes.starting import items_to_fit
from undiffuse.recipes.teacher import Pool, Teacher
from undiffuse.runtime.devices import pick_precision, send
from undiffuse.settings import Distilling, ModelSource, PathName, Sampling
from undiffuse.settings.shared import Guiding
from undiffuse.storage.assembly import build_denoiser

FEWEST_REAL = 200  # Hand-set. Fewer items say less of the data than the teacher's samples do.


def distillation(
    source: ModelSource,
    data: Any,
    output: PathName | None,
    settings: Distilling,
    started: float | None = None,
) -> Run:
    """A run that is ready to go. `started` is when its time began to count, if not now."""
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
    allowance = Allowance(settings, model.device, precision)
    teacher = _teacher(model, data, settings, guidance, allowance, checkpointer)

    # Guided samples are meant to differ from the data.
    if not checkpointer.planned("matches_data", lambda: not asked_for_guidance):
        teacher.real = None
    hindrance = checkpointer.planned("hindrance", lambda: _hindrance(teacher))
    if not hindrance:
        load_features = teacher.generation.teaching.load_features
        teacher.perception = load_features() if load_features else None

    init = checkpointer.initial_model(settings.init, copy.deepcopy(custom))
    saved = checkpointer.saved_config()
    earlier = saved or (init or model).config
    teacher.teaches_cells = earlier.known_cells
    if saved and isinstance(saved.sampler, Student):
        student, prior = saved.sampler, checkpointer.saved_prior()
    else:
        student, fit = (
            _extended(init, teacher, settings) if init else _new(method, teacher, settings)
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
    objective = method.taught(flow, teacher, student).eval()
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
        notices=[f"{hindrance} Without it, samples will be grainier."] if hindrance else [],
        opening=f"Student of {model.parameters:,} parameters, by {method.name} on {model.device}.",
    )
    return Run(task, settings, budget, checkpointer)


def _hindrance(teacher: Teacher) -> str:
    """Why the features that it was trained in cannot be had, if they cannot."""
    try:
        if load_features := teacher.generation.teaching.load_features:
            load_features()
    except InputError as error:
        return str(error)
    return ""


def _monitor(teacher: Teacher, seed: int) -> SampleDistance:
    """In the features that the teacher was trained in, if any: random ones miss what they see."""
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


def _affordable_calls(model: ModelParts, allowance: Allowance, batch_size: int) -> float:
    """On how many items the whole budget could call the model. An update costs about six calls."""
    if iterations := allowance.settings.iterations:
        return 6 * iterations * batch_size
    with FlopCounterMode(display=False) as counter:
        x = torch.zeros(1, *model.codec.layout.shape, device=model.device)
        model.denoiser(x, Level.unit(model.config.sampler.span[1] / 2), Conditions(model)(range(1)))
    return allowance.seconds * allowance.speed / (counter.get_total_flops() + 1e5)


def _teacher(
    model: ModelParts,
    data: Any,
    settings: Distilling,
    guidance: dict[str, Any],
    allowance: Allowance,
    checkpointer: Checkpointer,
) -> Teacher:
    """Read and check all inputs, and only then sample the teacher."""
    kind, seed = kind_of(model, settings), settings.seed
    if model.config.condition and settings.condition is None:
        raise InputError("The teacher has a `condition`: give those that the student is for.")
    labels = settings.labels if model.config.classes else "none"
    cropper = None if data is None else kind.read(model, data, settings, labels)
    condition = matched_condition(model, settings.condition, cropper.items if cropper else None)
    stated = Conditions(model, None, condition)
    digests = {"the teacher": model.digest(), "the data": "", "the labels": ""}
    if stated.items:
        digests["the condition"] = stated.items.digest()["the data"]
    if cropper:
        digests |= cropper.items.digest()
        if set(stated.frame_sizes or ()) == {model.codec.layout.spatial} and _has_larger(cropper):
            cropper = None  # Conditions of a crop's size do not say where in a frame they lie.
        else:
            stated.match(cropper)
    checkpointer.same_inputs(digests)

    usual = checkpointer.planned("batch", lambda: allowance.batch_size(model.codec.layout))
    batch_size = settings.batch_size or usual
    calls = checkpointer.planned("calls", lambda: _affordable_calls(model, allowance, batch_size))
    sampling = Sampling(
        seed=sample.unusual_seed(seed),
        precision=settings.precision,
        condition=stated.shuffled(seed),
        **guidance,
    )
    generation = kind.generation(model, sampling, always_labelled=True)
    conditions = Conditions(model, None, stated.of_one_size(seed))
    wanted = items_to_fit(allowance.seconds, model.codec.layout.size)
    teacher = Teacher(generation, conditions, calls, batch_size, seed, wanted)
    # Items of unknown classes do not lie where the teacher's flow does.
    if (
        cropper
        and generation.teaching.can_use_data
        and (cropper.items.labels is not None or not model.config.classes)
    ):
        read = _reader(model, cropper, stated, seed)
        if not generation.teaching.draw_condition:
            count = len(cropper.items)
            teacher.data = lambda number, draws: read(teacher.rows(count, number), number)
        rng = np.random.default_rng([seed, 6])
        rows = cropper.up_to(rng.permutation(len(cropper.items)), wanted)
        teacher.real = read(rows, 0) if len(rows) >= FEWEST_REAL else None
    return teacher


def _has_larger(cropper: Cropper) -> bool:
    return any(cropper.spatial(row) != cropper.sides for row, _ in cropper.items.shapes())


def _reader(
    model: ModelParts, cropper: Cropper, conditions: Conditions, seed: int
) -> Callable[[np.ndarray, int], Pool]:
    """From rows, and a number for their crops, to the user's items with their own conditions."""
    labels = cropper.items.labels
    own = model.config.origin.get("digest") == cropper.items.digest()["the data"]
    indices = None if labels is None else class_indices(labels, list(model.config.classes), own)

    def read(rows: np.ndarray, number: int) -> Pool:
        corners = cropper.corners(rows, np.random.default_rng([seed, number]))
        values = conditions.cut(rows, corners)
        stated = None if values is None else Items(values, "`condition`")
        condition = Conditions(model, None, stated)(range(len(rows)))
        if indices is not None:
            condition |= Condition.of(label=send(torch.from_numpy(indices[rows]), model.device))
        return Pool(send(model.codec.encode(cropper.at(rows, corners)), model.device), condition)

    return read


def _new(method: Method, teacher: Teacher, settings: Distilling) -> tuple[Student, Spectrum]:
    """A new student's sampler and prior."""
    model = teacher.generation.model
    fitted = model.config.fitted_prior
    spectrum = model.denoiser.prior if fitted else Spectrum.fit(teacher.reference.cpu())
    start = method.opening(teacher)
    student = method.student(model.config.sampler.span, spectrum, settings.steps, start)
    return replace(
        student, guidance=teacher.generation.guidance
    ), start.prior if start else spectrum


def _extended(init: ModelParts, teacher: Teacher, settings: Distilling) -> tuple[Student, Spectrum]:
    """Those of a student that is to go on."""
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
