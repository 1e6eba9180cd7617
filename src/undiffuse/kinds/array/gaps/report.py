"""The report's section on filling, which hides known values and scores the samples for them."""

import numpy as np
import torch

from undiffuse.files.geometry import channels_back, channels_first
from undiffuse.kinds.array.gaps.filling import fill
from undiffuse.kinds.array.gaps.holes import Holes
from undiffuse.kinds.grids.report.skill import MOST_ITEMS, MOST_VECTORS, Trial, ensemble_section
from undiffuse.parts.batches.spreading import spread
from undiffuse.parts.generation import Conditions
from undiffuse.report.page import Section
from undiffuse.report.sets import Sets
from undiffuse.settings import Filling

MEMBERS = 19  # The fewest whose range is a 90% interval.
MOST_VALUES = 2**17  # The most values in all items that are tested.
NAME, TITLE = "filling", "How well are gaps filled?"


def filling_section(sets: Sets) -> Section:
    """Cut holes in items, held-out ones if there are any, and score the samples of `fill`."""
    model, cropper, settings = sets.model, sets.cropper, sets.settings
    layout, axis = model.codec.layout, model.codec.channel_axis
    rng, count = np.random.default_rng(settings.seed), settings.draws or MEMBERS
    most = max(4, min(MOST_ITEMS if layout.spatial else MOST_VECTORS, MOST_VALUES // layout.size))
    rows = np.resize(rng.permutation(sets.untrained), min(most, len(sets.samples)))
    corners = cropper.corners(rows, rng)
    items = cropper.at(rows, corners)
    grids = torch.from_numpy(channels_first(items, axis).astype(float))
    gaps = torch.from_numpy(np.isnan(channels_first(sets.real, axis)))
    holes = Holes.like(gaps, grids, [settings.seed, 12])
    if not holes.cut.any():
        return Section(NAME, TITLE, {}, ["No value could be hidden."])
    filling = Filling(
        mask=channels_back(holes.cut.numpy(), axis),
        draws=count,
        condition=Conditions(model, None, settings.condition).cut(rows, corners),
        steps=settings.steps,
        batch_size=settings.batch_size,
        seed=settings.seed,
    )
    drawn = fill(model, items, filling).result().swapaxes(0, 1)
    members = np.stack([channels_first(each, axis) for each in drawn]).astype(float)
    baseline = spread(*holes.given).numpy() if layout.spatial else None
    truth = grids.where(holes.cut, torch.nan).numpy()
    trial = Trial(members, truth, baseline, rows, not sets.is_training_data, sets.all_learned)
    description = f"Known values are hidden {len(rows)} times, and filled with {count} draws."
    return ensemble_section(trial, NAME, TITLE, description)
