"""The functions that make and judge models."""

from collections import deque
from typing import Any

from undiffuse.jobs.calibrate import Calibrator
from undiffuse.jobs.distill import distillation
from undiffuse.jobs.evaluate import Evaluation
from undiffuse.jobs.loading import open_model
from undiffuse.jobs.train import training
from undiffuse.model import Model
from undiffuse.settings import (
    Calibrating,
    Data,
    Distilling,
    Evaluating,
    ModelSource,
    PathName,
    Training,
)
from undiffuse.settings.keywords import keywords


@keywords(Training)
def train(data: Data, output: PathName | None = None, **settings: Any) -> Model:
    """Train a model. Whatever is not given is worked out from the data and the time.

    Args:
        data: A path, a built-in name, an array, a tensor, a torch Dataset, a DataFrame, or a
            DataArray or Dataset of xarray.
        output: The model folder to write. It gets checkpoints during the run.
    """
    return Model.of(training(data, output, Training(**settings)).complete())


@keywords(Distilling)
def distill(
    model: ModelSource, data: Data | None = None, output: PathName | None = None, **settings: Any
) -> Model:
    """Make a student that samples in one or two network calls.

    Args:
        model: The teacher: a model, its folder or a Hub id.
        data: The teacher's data. It makes a better student. Without it, the samples stand in.
        output: The model folder to write. It gets checkpoints during the run.
    """
    return Model.of(distillation(model, data, output, Distilling(**settings)).complete())


@keywords(Calibrating)
def calibrate(model: ModelSource, steps: int, **settings: Any) -> Model:
    """The same model, with a few-call solver fitted to it, which `sample` then finds.

    The result's `config.calibrations` gives the solver's error beside the best standard one's.

    Args:
        model: A model, its folder or a Hub id.
    """
    calibrator = Calibrator(open_model(model, "auto"), Calibrating(steps=steps, **settings))
    deque(calibrator, maxlen=0)
    return Model.of(calibrator.finish())


@keywords(Evaluating)
def evaluate(
    model: ModelSource, data: Data, output: PathName | None = None, **settings: Any
) -> dict[str, Any]:
    """Say whether a model may be shared, whether it is any good, and what to try next.

    Args:
        model: A model, its folder or a Hub id.
        data: The training data, whose held-out items are found again.
        output: The .html page to write.
    """
    evaluating = Evaluating(**settings)
    evaluation = Evaluation(open_model(model, evaluating.device), data, output, evaluating)
    deque(evaluation, maxlen=0)
    return evaluation.finish()
