"""Preparing the teacher of a distillation: its samples, its conditions and the user's data."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from undiffuse.backbones.sizing import Allowance
from undiffuse.core import Condition, Level
from undiffuse.errors import InputError
from undiffuse.files.items import Items
from undiffuse.jobs import sample
from undiffuse.jobs.checkpoints import Checkpointer
from undiffuse.kinds import kind_of
from undiffuse.parts import ModelParts
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.parts.batches.labels import class_indices
from undiffuse.parts.generation import Conditions
from undiffuse.parts.generation.matching import matched_condition
from undiffuse.recipes.starting import items_to_fit
from undiffuse.recipes.teacher import Examples, Teacher
from undiffuse.runtime.devices import send
from undiffuse.settings import Distilling, Sampling

FEWEST_REAL = 200  # Hand-set. Fewer items say less of the data than the teacher's samples do.


def _affordable_calls(model: ModelParts, allowance: Allowance, batch_size: int) -> float:
    """Count the items on which the whole budget could call the model.

    An update costs about six calls for each item.
    """
    if iterations := allowance.settings.iterations:
        return 6 * iterations * batch_size
    with FlopCounterMode(display=False) as counter:
        x = torch.zeros(1, *model.codec.layout.shape, device=model.device)
        model.denoiser(x, Level.unit(model.config.sampler.span[1] / 2), Conditions(model)(range(1)))
    return allowance.seconds * allowance.speed / (counter.get_total_flops() + 1e5)


def prepare_teacher(
    model: ModelParts,
    data: Any,
    settings: Distilling,
    guidance: dict[str, Any],
    allowance: Allowance,
    checkpointer: Checkpointer,
) -> Teacher:
    """Read and check the data and the conditions, before any time is spent on sampling."""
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
    prior_items = items_to_fit(allowance.seconds, model.codec.layout.size)
    teacher = Teacher(generation, conditions, calls, batch_size, seed, prior_items)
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
        rows = cropper.up_to(rng.permutation(len(cropper.items)), prior_items)
        teacher.real = read(rows, 0) if len(rows) >= FEWEST_REAL else None
    return teacher


def _has_larger(cropper: Cropper) -> bool:
    return any(cropper.spatial(row) != cropper.sides for row, _ in cropper.items.shapes())


def _reader(
    model: ModelParts, cropper: Cropper, conditions: Conditions, seed: int
) -> Callable[[np.ndarray, int], Examples]:
    """Return a function that loads the user's items, with their own labels and conditions.

    Its arguments are the items' indices, and a number that decides their crops.
    """
    labels = cropper.items.labels
    own = model.config.origin.get("digest") == cropper.items.digest()["the data"]
    indices = None if labels is None else class_indices(labels, list(model.config.classes), own)

    def read(rows: np.ndarray, number: int) -> Examples:
        corners = cropper.corners(rows, np.random.default_rng([seed, number]))
        values = conditions.cut(rows, corners)
        stated = None if values is None else Items(values, "`condition`")
        condition = Conditions(model, None, stated)(range(len(rows)))
        if indices is not None:
            condition |= Condition.of(label=send(torch.from_numpy(indices[rows]), model.device))
        return Examples(
            send(model.codec.encode(cropper.at(rows, corners)), model.device), condition
        )

    return read
