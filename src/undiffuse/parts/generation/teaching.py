"""`Teaching`: the facts that distillation needs of a teacher, beyond its denoiser and samples."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from undiffuse.core import Condition
from undiffuse.parts.model import Attachments

Features = Callable[[Tensor], list[Tensor]]  # From encoded items to their layers of features.


@dataclass(frozen=True, kw_only=True)
class Teaching:
    """The ways in which a model can teach a student. The defaults suit most kinds of data.

    Attributes:
        can_use_data: Whether the user's items, once encoded, can stand in for the model's samples.
            Noisy items and items with missing values cannot, as the model's ODE does not end there.
        draw_condition: For a model that draws part of its own condition, a function that adds that
            part to a condition. Its second argument is the starting noise, which decides the draw.
        student_attachments: Tensors to copy into a distilled model.
        load_features: For a model with a perceptual loss, a function that loads the network of
            features. It raises an InputError if that network's weights cannot be had.
        draw_known_values: For a model that can be given some of an item's values, a function that
            picks such values at random from encoded items.
        rounds_samples: Whether a student's samples are decoded and encoded again before they are
            measured, so that they are rounded and clipped as the user would get them.
    """

    can_use_data: bool = True
    draw_condition: Callable[[Condition, Tensor], Condition] | None = None
    student_attachments: Attachments = field(default_factory=dict)
    load_features: Callable[[], Features] | None = None
    draw_known_values: Callable[[Tensor, np.random.Generator], Condition] | None = None
    rounds_samples: bool = True
