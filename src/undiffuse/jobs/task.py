"""The description of a run, and the state that it has reached."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from undiffuse.core.heads import Head
from undiffuse.jobs.monitors import Metrics, Monitor
from undiffuse.parts import Codec, Config, ModelParts
from undiffuse.parts.model import Attachments
from undiffuse.training import EMA, Budget, LossScale
from undiffuse.training.loop import Step
from undiffuse.training.update import Batch
from undiffuse.training.validation import Best, OverfittingGuard

Select = Callable[[ModelParts, dict[str, Tensor], int], tuple[ModelParts, dict[str, Any]]]
LONG_GAMMA = 6.94  # The exponent of an average over a tenth of the run.


@dataclass(frozen=True)
class Task:
    """A task holds all that differs between runs, whether they train or distil.

    Attributes:
        denoiser: The part of `objective` that is to be the model.
        report: What else the folder is to say, given the model, the metrics of the weights that
            were kept, and the last metrics.
        caution: What later weights must gain on early ones, in order to be kept.
        select: If it is given, the run keeps a longer average and some early weights. It gets the
            model, those weights and the count of items seen, and gives the model to save and more
            for the report.
        finish: The last step for the trained model, which returns the codec to save with it.
        attachments: The tensors that the model needs besides its weights.
        smallest_batch: The fewest items that one pass can take.
        graph: Whether each update is to run as one CUDA graph.
        opening: What was read and built, to be told at the start.
        notices: What the user should hear at the start.
    """

    config: Config
    denoiser: Head
    objective: nn.Module
    optimisers: list[torch.optim.Optimizer]
    batches: Callable[[int], Batch]
    batch_size: int
    monitor: Monitor
    report: Callable[[ModelParts, Metrics, Metrics], dict[str, Any]]
    caution: OverfittingGuard | None = None
    select: Select | None = None
    finish: Callable[[ModelParts], Codec] = lambda model: model.codec
    attachments: Attachments = field(default_factory=dict)
    smallest_batch: int = 1
    graph: bool = False
    opening: str = ""
    notices: list[str] = field(default_factory=list)


class RunState:
    """The state holds all that changes in a run, which is what a checkpoint stores.

    Attributes:
        model: The model with the EMA weights.
        longer: A second and longer EMA, to choose from at the end.
        scale: The loss scale, if the network computes in float16.
        early: The EMA weights from early in the run, for autoguidance.
        due: The number of the next measurement.
        history: The measurements so far.
    """

    def __init__(self, task: Task, budget: Budget) -> None:
        self.task, self.budget = task, budget
        self.average = EMA(task.denoiser)
        self.model = ModelParts(task.config, self.average.module, task.attachments)
        self.longer = EMA(task.denoiser, LONG_GAMMA) if task.select else None
        self.scale = LossScale() if task.denoiser.precision == torch.float16 else None
        self.early: dict[str, Tensor] = {}
        self.step, self.due, self.best = Step(), 1, Best()
        self.history: list[Metrics] = []
