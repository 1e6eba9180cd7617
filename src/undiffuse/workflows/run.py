"""What training and distilling share: the loop, its checks, checkpoints and best weights."""

from __future__ import annotations

import os
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import nn

from undiffuse.core import processes
from undiffuse.core.devices import pick_precision
from undiffuse.core.heads import Head
from undiffuse.core.processes import team
from undiffuse.errors import InputError, Interrupted, optional
from undiffuse.model import Model, load
from undiffuse.model.loading import assemble
from undiffuse.settings import Running
from undiffuse.storage.config import Config
from undiffuse.storage.folder import read_report, write_folder
from undiffuse.training import state
from undiffuse.training.average import PowerAverage
from undiffuse.training.loop import Batch, Budget, Step, fit
from undiffuse.training.signals import halting
from undiffuse.training.validation import Best
from undiffuse.workflows.gauge import Gauge
from undiffuse.workflows.home import Home, Saved, refuse_changes
from undiffuse.workflows.journal import Journal, notices

CHECKS = 12  # Measurements in a run. Every third brings a preview.
Output = str | os.PathLike[str] | None
T = TypeVar("T")


class Run(ABC):
    """Iterate over it to train, then take the model from `finish`. Only the first process writes.

    `started` is when the time budget began to count. A subclass names its settings and its
    `inputs`, and ends its set-up with `prepare`. A run that is resumed after its end is `done`.
    """

    batch_size: int
    gauge: Gauge | None = None

    def __init__(
        self,
        output: Output,
        settings: Running,
        device: torch.device,
        force: bool = False,
        resume: bool = False,
        started: float | None = None,
    ) -> None:
        self.settings, self.output = settings, None if output is None else Path(output)
        self.budget = Budget(settings.iterations, settings.seconds, started or time.monotonic())
        self.device, self.precision = device, pick_precision(settings.precision, device)
        self.notices: list[str] = []
        self.history: list[dict[str, Any]] = []
        self._best, self._step, self._due = Best(), Step(), 1
        if not self.output and (resume or settings.tensorboard):
            raise InputError("resume and tensorboard need an output folder.")
        if settings.tensorboard:
            optional("tensorboard", "tensorboard")
        processes.join(device)
        self._home = Home(self.output, force, resume) if self.output else None
        self._saved: Saved | None = processes.first(self._home.open) if self._home else None
        self.done = bool(self._saved and self._saved.about.get("finished"))
        self._identity: dict[str, Any] = {"plan": self._saved.about["plan"] if self._saved else {}}

    def identify(self, part: str, now: dict[str, Any]) -> None:
        """Record the "settings" or the "inputs", and refuse to resume with others."""
        self._identity[part] = now
        if self._saved and self.output:
            refuse_changes(self._saved.about[part], now, self.output)

    def inputs(self, digests: dict[str, str]) -> None:
        """A run is resumed on the same ones only, and all processes must have the same."""
        self.identify("inputs", digests)
        if processes.largest(digests != processes.first(lambda: digests))[0]:
            raise InputError("The processes have different data: give each machine the same files.")

    def planned(self, name: str, choose: Callable[[], T]) -> T:
        """A choice that depends on the machine is made once, for all processes and for resuming."""
        if name not in (plan := self._identity["plan"]):
            plan[name] = processes.first(choose)
        return plan[name]

    def initial(self, network: nn.Module | None = None) -> Model | None:
        """The model of `--init`. Once a run has saved its own, that one says all that is needed."""
        if (init := self.settings.init) is None or isinstance(init, Model):
            return init
        if (
            self._saved
            and self.output
            and read_report(self.output).get("inputs") == self._saved.about["inputs"]
        ):
            init = self.output
        return load(init, device=str(self.device), network=network)

    def prepare(
        self,
        config: Config,
        denoiser: Head,
        objective: nn.Module,
        optimisers: list[torch.optim.Optimizer],
        batches: Callable[[int], Batch],
    ) -> None:
        """`denoiser` is the part of `objective` that is to be the model."""
        parts, least = team.size * self.settings.accumulate, 4 if config.codec.noise else 1
        if self.batch_size < least * parts:
            raise InputError(f"{parts} parts need a --batch-size of at least {least * parts}.")
        self.denoiser, self.objective = denoiser, objective
        self._optimisers, self._batches = optimisers, batches
        self.average = PowerAverage(denoiser)
        self.model = assemble(config, self.average.module)
        self._journal = None
        if self._saved and not self.done:
            self._restore(self._saved)
        if (home := self._home) and not self.done:
            processes.first(lambda: home.claim(fresh=not self._saved))
            if not team.rank:
                self._journal = Journal(home.folder, self.history, self.settings.tensorboard)

    def losses(self) -> dict[str, float | None]:
        """Of `self.model`, where a loss says anything about it."""
        return {}

    def polish(self) -> None:  # noqa: B027
        """Last changes to the weights that were kept."""

    @abstractmethod
    def report(self, kept: dict[str, Any]) -> dict[str, Any]:
        """What else the model folder is to say about the run, given the metrics that were kept."""

    def _keyed(self, number: int) -> Batch:
        """Also seeds networks that draw numbers of their own: dropout."""
        seed = hash((self.settings.seed, number, team.rank)) % 2**63
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
            torch.compiler.cudagraph_mark_step_begin()
        return self._batches(number)

    def __iter__(self) -> Iterator[Step]:
        if self.done or self._step.progress >= 1:
            return
        parts = self.objective, self._keyed, self._optimisers, self.average, self.budget
        saved = time.monotonic()
        with (
            torch.random.fork_rng([self.device] * (self.device.type == "cuda")),
            halting(self.budget) if self._home else nullcontext(),
        ):
            try:
                for step in fit(*parts, self._step, self.settings.accumulate):
                    self._step = step
                    if self._due / CHECKS <= step.progress < 1:
                        self._check_in_passing()
                    overdue = time.monotonic() - saved >= self.settings.checkpoint_seconds
                    if self._home and not team.rank and (overdue or step.halt):
                        self._checkpoint(self._home)
                        saved = time.monotonic()
                    if step.halt:
                        processes.largest(0)  # No process ends before the first has saved.
                        raise Interrupted(step.halt, step.iteration, self.output)
                    yield step
            except BaseException:
                self.release()
                raise

    def release(self) -> None:
        """Let another run have the folder."""
        if self._home:
            self._home.release()

    def _check_in_passing(self) -> None:
        """Check, and set aside the time that `finish` will need to do the same."""
        before, (step, due) = self.budget.elapsed, (self._step, self._due)
        self._record(self._measure(), preview=due % 3 == 0)
        if self.budget.seconds and len(self.history) == 1:
            self.budget.seconds -= 3 * (self.budget.elapsed - before)
        (progress,) = processes.largest(self.budget.progress(step.iteration))
        self._due = max(due, int(progress * CHECKS)) + 1

    def _measure(self) -> dict[str, Any]:
        """At the same fixed noise each time."""
        self.model.denoiser.precision, gauge = self.precision, self.gauge
        return processes.first(lambda: {"distance": gauge(self.model)} if gauge else self.losses())

    def _record(self, measured: dict[str, Any], preview: bool) -> None:
        iteration = self._step.iteration
        metrics = {"iteration": iteration, "seconds": round(self.budget.elapsed, 2)} | measured
        if (score := measured.get("distance", measured.get("validation_loss"))) is not None:
            self._best.offer(self.model.denoiser, score, iteration, 0.1 if self.gauge else 0.0)
        self.history.append(metrics)
        if self._journal:
            self._journal.log(metrics)
        if self._journal and preview:
            count = min(self.batch_size // 2, 64) if self.model.codec.layout.spatial else 1000
            self._journal.preview(self.model, iteration, max(1, count))

    def _status(self, finished: bool) -> dict[str, Any]:
        return self._identity | {
            "finished": finished,
            "batch_size": self.batch_size,
            "iterations": self._step.iteration,
            "history": self.history,
            "skipped_batches": self._step.skipped,
            "seconds": round(self.budget.elapsed, 2),
        }

    def _checkpoint(self, home: Home) -> None:
        """The state, and then the model as it is so far."""
        groups = {
            "objective": self.objective.state_dict(),
            "average": self.model.denoiser.state_dict(),
            "best": self._best.weights,
            "optimisers": state.of_optimisers(self._optimisers),
        }
        about = {
            "step": self._step._replace(halt=0)._asdict(),
            "due": self._due,
            "allowed": self.budget.seconds,
            "best": [self._best.loss, self._best.iteration],
        }
        home.checkpoint(state.flatten(groups), self._status(False) | about)
        config = replace(self.model.config, training=self._status(False))
        write_folder(home.folder, config, self.model.denoiser, {})

    def _restore(self, saved: Saved) -> None:
        tensors, about = saved
        try:
            self.objective.load_state_dict(state.group(tensors, "objective"))
            self.model.denoiser.load_state_dict(state.group(tensors, "average"))
            state.load_optimisers(self._optimisers, state.group(tensors, "optimisers"))
        except RuntimeError as error:
            raise InputError(f"Cannot resume {self.output}: the network changed.") from error
        self._best.weights = state.group(tensors, "best")
        self._best.loss, self._best.iteration = about["best"]
        self._step, self._due, self.history = Step(**about["step"]), about["due"], about["history"]
        self.average.updates, self.budget.seconds = self._step.iteration, about["allowed"]
        self.budget.started = time.monotonic() - about["seconds"]
        self.notices.append(f"Resuming after iteration {self._step.iteration:,}.")

    def _settle(self) -> None:
        """Record the better of the averaged and the raw weights."""

        def score(measured: dict[str, Any]) -> float:
            return next(value for value in reversed(measured.values()) if value is not None)

        averaged, mean = self._measure(), Best.copy(self.model.denoiser)
        self.model.denoiser.load_state_dict(self.denoiser.state_dict())
        if not score(raw := self._measure()) < score(averaged):
            self.model.denoiser.load_state_dict(mean)
        self._record(min(averaged, raw, key=score), preview=True)

    def finish(self) -> Model:
        """Keep the best weights, and save the model if the run has a folder."""
        if self.done and self.output:
            custom = self.model.config.network["kind"] == "custom"
            return load(
                self.output,
                device=str(self.device),
                network=self.model.denoiser.bare if custom else None,
            )
        try:
            with halting(self.budget) if self._home else nullcontext():  # Too near the end to stop.
                return self._conclude()
        finally:
            self.release()

    def _conclude(self) -> Model:
        if home := self._home:
            processes.first(lambda: self._checkpoint(home))
        self._settle()
        kept = self.history[-1]
        if self._best.weights:
            self.model.denoiser.load_state_dict(self._best.weights)
            kept = next(row for row in self.history if row["iteration"] == self._best.iteration)
        self.polish()
        metrics = {k: v for k, v in kept.items() if k not in ("iteration", "seconds")}
        report = {"kept_iteration": kept["iteration"]} | metrics | self.report(kept)
        config = replace(self.model.config, training=self._status(True) | report)
        if home:
            processes.first(lambda: write_folder(home.folder, config, self.model.denoiser, {}))
            processes.first(home.close)
        return assemble(config, self.model.denoiser)

    def complete(self) -> Model:
        """Do it all, with notices as warnings."""
        for notice in self.notices:
            warnings.warn(notice, stacklevel=3)
        for _ in self:
            pass
        model = self.finish()
        for notice in notices(model.config.training):
            warnings.warn(notice, stacklevel=3)
        return model
