"""The Python functions that train, distil, calibrate and evaluate models."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from undiffuse.jobs.calibrate import Calibrator
from undiffuse.jobs.distill import distillation
from undiffuse.jobs.evaluate import Evaluation
from undiffuse.jobs.loading import open_model
from undiffuse.jobs.run import Run
from undiffuse.jobs.train import training
from undiffuse.model import Model
from undiffuse.runtime.progress import Progress, Reporter, follow, track, tracking
from undiffuse.settings import (
    Calibrating,
    Data,
    Distilling,
    Evaluating,
    ModelSource,
    PathName,
    Reporting,
    Training,
)
from undiffuse.settings.keywords import keywords
from undiffuse.training.loop import Step


@dataclass(frozen=True)
class TrainingProgress(Progress):
    """A report on a run, which the `callback` of `train` or `distill` gets after each iteration.

    Attributes:
        iteration: The number of iterations so far, with those before the run was resumed.
        loss: The mean loss of the latest batch. On a GPU it is read at every 20th iteration, and
            is 0 before that.
        metrics: The latest of the run's 12 measurements: "train_loss" and "validation_loss", or for
            a few-step generator the "distance" of its samples. It is empty before the first.
    """

    iteration: int
    loss: float
    metrics: dict[str, float]
    _run: Run = field(repr=False, compare=False)

    def snapshot(self) -> Model:
        """Return a copy of the model as it is now, with its EMA weights, to sample or to save."""
        return Model.of(self._run.snapshot())

    def stop(self) -> None:
        """Stop early. The call still returns a finished model, with the best weights so far."""
        self._run.stop()


def _complete(run: Run, title: str, reporting: Reporting) -> Model:
    """Train to the end, and report progress. Ctrl-C interrupts, but does not lose the model."""

    def watch(step: Step) -> None:
        record = partial(
            TrainingProgress,
            iteration=step.iteration,
            loss=step.loss,
            metrics=run.metrics,
            _run=run,
        )
        reporter.report(step.progress, run.status, record)

    try:
        with Reporter(title, reporting) as reporter:
            return Model.of(run.complete(watch))
    except KeyboardInterrupt as interrupt:
        vars(interrupt)["model"] = Model.of(run.snapshot())
        interrupt.add_note(
            "The model so far is this exception's `model`: in a notebook, sys.last_value.model."
        )
        raise


@keywords(Training, Reporting)
def train(data: Data, output: PathName | None = None, **settings: Any) -> Model:
    """Train a model. Settings that are left out are chosen from the data and the time budget.

    Args:
        data: A path, a built-in name, an array, a tensor, a torch Dataset or DataLoader, a
            DataFrame, or a DataArray or Dataset of xarray.
        output: The model folder to write. It gets checkpoints during the run.
    """
    reporting = Reporting.pop(settings)
    with tracking("Preparing", Reporting(progress=reporting.progress)):
        run = training(data, output, Training(**settings), track=track)
    return _complete(run, "Training", reporting)


@keywords(Distilling, Reporting)
def distill(
    model: ModelSource, data: Data | None = None, output: PathName | None = None, **settings: Any
) -> Model:
    """Distil a model into a student that samples in one or two network calls.

    Args:
        model: The teacher: a model, its folder or a Hub id.
        data: The teacher's training data, which makes a better student. Without it, the teacher's
            own samples are used.
        output: The model folder to write. It gets checkpoints during the run.
    """
    reporting = Reporting.pop(settings)
    with tracking("Preparing", Reporting(progress=reporting.progress)):
        run = distillation(model, data, output, Distilling(**settings))
    return _complete(run, "Distilling", reporting)


@keywords(Calibrating, Reporting)
def calibrate(model: ModelSource, steps: int, **settings: Any) -> Model:
    """Fit a few-step solver to a model, and return a copy of the model that samples with it.

    The result's `config.calibrations` gives the solver's error beside the best standard one's, and
    the speed-up from its shortcuts.

    Args:
        model: A model, its folder or a Hub id.
    """
    reporting = Reporting.pop(settings)
    calibrator = Calibrator(open_model(model, "auto"), Calibrating(steps=steps, **settings))
    follow("Calibrating", calibrator, reporting)
    return Model.of(calibrator.finish())


@keywords(Evaluating, Reporting)
def evaluate(
    model: ModelSource, data: Data, output: PathName | None = None, **settings: Any
) -> dict[str, Any]:
    """Report whether a model leaks its data, how good its samples are, and what to try next.

    Args:
        model: A model, its folder or a Hub id.
        data: The model's training data, in which its validation items are found again.
        output: The .html page to write.
    """
    reporting = Reporting.pop(settings)
    evaluating = Evaluating(**settings)
    evaluation = Evaluation(open_model(model, evaluating.device), data, output, evaluating)
    follow("Evaluating", evaluation, reporting)
    return evaluation.finish()
