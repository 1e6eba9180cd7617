"""Running a `Task`: the training loop, its measurements, its checkpoints and its best weights."""

import copy
import time
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import replace

import torch

from undiffuse.backbones.custom import custom_module
from undiffuse.errors import InputError, Interrupted
from undiffuse.jobs.checkpoints import Checkpointer
from undiffuse.jobs.journal import Journal, closing_notices
from undiffuse.jobs.loading import open_model
from undiffuse.jobs.monitors import Metrics
from undiffuse.jobs.task import RunState, Task
from undiffuse.parts import ModelParts
from undiffuse.runtime import processes
from undiffuse.runtime.processes import team
from undiffuse.runtime.threads import throttled
from undiffuse.settings import Running
from undiffuse.training.loop import Budget, Step, fit
from undiffuse.training.signals import halting
from undiffuse.training.update import Batch
from undiffuse.training.validation import Best

MEASUREMENTS = 12  # The validations in a run. Every third also writes a preview.
SHORT, LONG = 0.05, 0.1  # The lengths of the two EMAs, as shares of the run.
EARLY = 0.25  # The share of a run after which its weights are kept as a guide. It is hand-set.


def budget_of(settings: Running, started: float | None) -> Budget:
    """Return the budget that the settings give. Its time counts from `started`, or from now."""
    return Budget(settings.iterations, settings.seconds, started or time.monotonic())


class Run:
    """A run trains as it is iterated over. Then `finish` returns the model.

    Attributes:
        notices: The warnings for the start of the run.
    """

    def __init__(
        self, task: Task, settings: Running, budget: Budget, checkpointer: Checkpointer
    ) -> None:
        passes = team.size * settings.accumulate
        if task.batch_size < task.smallest_batch * passes:
            shared = f", as {passes} passes share it" if passes > 1 else ""
            least = task.smallest_batch * passes
            raise InputError(f"This run needs a `batch_size` of at least {least}{shared}.")
        self.task, self.settings, self.checkpointer = task, settings, checkpointer
        self.state, self.notices = RunState(task, budget), list(task.notices)
        self._journal, self._stopping = None, False
        if checkpointer.complete:
            return
        # This comes before the folder is touched, so that an earlier model there stays.
        self.state.model.require_memory(task.batch_size // passes, backward=True)
        checkpointer.begin(self.state)
        if checkpointer.resuming:
            self.notices.append(f"Resuming after iteration {self.state.step.iteration:,}.")
        if checkpointer.path and team.rank == 0:
            self._journal = Journal(checkpointer.path, self.state.history, settings.tensorboard)

    @property
    def on_cpu(self) -> bool:
        """Whether the model is trained on the CPU."""
        return self.state.model.device.type == "cpu"

    def _batch(self, number: int) -> Batch:
        """Return batch `number`, and seed the global generators, from which dropout draws."""
        seed = hash((self.settings.seed, number, team.rank)) % 2**63
        torch.default_generator.manual_seed(seed)
        if self.state.model.device.type == "cuda":
            torch.cuda.manual_seed(seed)
            torch.compiler.cudagraph_mark_step_begin()
        elif self.state.model.device.type == "mps":
            torch.mps.manual_seed(seed)
        return self.task.batches(number)

    def _catching_signals(self) -> AbstractContextManager[None]:
        """Delay Ctrl-C and SIGTERM until the next checkpoint, if the run has a folder for one."""
        return halting(self.state.budget) if self.checkpointer.path else nullcontext()

    def __iter__(self) -> Generator[Step, None, None]:
        if self.checkpointer.complete or self.state.step.progress >= 1:
            return
        device = self.state.model.device
        gpus = [] if device.type == "cpu" else [device]
        with (
            torch.random.fork_rng(gpus, device_type=device.type if gpus else "cuda"),
            self._catching_signals(),
        ):
            try:
                yield from self._steps()
            except BaseException:
                self.checkpointer.release()
                raise

    def _steps(self) -> Iterator[Step]:
        task, state, last_saved = self.task, self.state, time.monotonic()
        arguments = task.objective, self._batch, task.optimisers, state.average, state.budget
        for step in fit(*arguments, state.step, self.settings.accumulate, state.scale, task.graph):
            state.step = step
            if state.longer:
                state.longer.update()
                if not state.early and step.progress >= EARLY:
                    state.early = Best.copy(state.model.denoiser)
            safe = task.caution and step.iteration == task.caution.updates
            if (safe or state.due / MEASUREMENTS <= step.progress) and step.progress < 1:
                self._measure_in_passing()
            overdue = time.monotonic() - last_saved >= self.settings.checkpoint_seconds
            if team.rank == 0 and (overdue or step.halt):
                self.checkpointer.save(state)
                last_saved = time.monotonic()
            if step.halt:
                processes.largest(0)  # No process ends before the first has saved.
                raise Interrupted(step.halt, step.iteration, self.checkpointer.path)
            yield step
            if self._stopping and team.size == 1:
                return

    def stop(self) -> None:
        """End the loop as if its budget were spent, so that `finish` gives a finished model.

        Several processes learn of it through the budget, and all stop one iteration later.
        """
        self.state.budget.iterations, self._stopping = self.state.step.iteration, True

    @property
    def metrics(self) -> Metrics:
        """The latest measurement, without its iteration and time. It is empty before the first."""
        latest = self.state.history[-1] if self.state.history else {}
        named = ((name, latest[name]) for name in latest if name not in ("iteration", "seconds"))
        return {name: value for name, value in named if value is not None}

    @property
    def status(self) -> str:
        """The text beside the progress bar: the iteration, and the most telling metric."""
        figures = [f", {name.replace('_', ' ')} {x:.4f}" for name, x in self.metrics.items()]
        return f"iteration {self.state.step.iteration:,}{''.join(figures[-1:])}"

    def snapshot(self) -> ModelParts:
        """Return a copy of the model so far, with the EMA weights, as a checkpoint holds it."""
        model, report = self.state.model, self.checkpointer.status(self.state, finished=False)
        config = replace(model.config, training=copy.deepcopy(report))
        return ModelParts(config, copy.deepcopy(model.denoiser), model.attachments)

    def _measure_in_passing(self) -> None:
        """Measure, and set aside the time that `finish` will need to do the same."""
        state, budget = self.state, self.state.budget
        before = budget.elapsed
        self._record(self.measure(), preview=state.due % 3 == 0)
        if budget.seconds and len(state.history) == 1:
            budget.seconds -= 3 * (budget.elapsed - before)
        (progress,) = processes.largest(budget.progress(state.step.iteration))
        state.due = max(state.due, int(progress * MEASUREMENTS)) + 1

    def measure(self) -> Metrics:
        """Measure the model as it is now, with its EMA weights."""
        return processes.first(lambda: self.task.monitor(self.state.model))

    def _record(self, measured: Metrics, preview: bool) -> None:
        state, monitor, iteration = self.state, self.task.monitor, self.state.step.iteration
        metrics = {"iteration": iteration, "seconds": round(state.budget.elapsed, 2)} | measured
        if (loss := measured[monitor.decisive]) is not None:
            loss = self.task.caution.handicapped(loss, iteration) if self.task.caution else loss
            state.best.offer(state.model.denoiser, loss, iteration, monitor.slack)
        state.history.append(metrics)
        if self._journal:
            self._journal.log(metrics)
            if preview:
                self._journal.preview(state.model, iteration, self.task.batch_size)

    def _record_last(self) -> float:
        """Keep the best of the EMAs and the raw weights, and return its length, as a share."""

        def score(measured: Metrics) -> float:
            return next(value for value in reversed(measured.values()) if value is not None)

        denoiser, longer = self.state.model.denoiser, self.state.longer
        candidates = {SHORT: Best.copy(denoiser), 0.0: self.task.denoiser.state_dict()}
        candidates |= {LONG: longer.module.state_dict()} if longer else {}
        measured = {}
        for length, weights in candidates.items():
            denoiser.load_state_dict(weights)
            measured[length] = self.measure()
        best = min(measured, key=lambda length: score(measured[length]))
        denoiser.load_state_dict(candidates[best])
        self._record(measured[best], preview=True)
        return best

    def finish(self) -> ModelParts:
        """Keep the best weights, and save the model if the run has a folder."""
        model, path = self.state.model, self.checkpointer.path
        if self.checkpointer.complete and path:
            return open_model(path, model.device, custom_module(model))
        try:
            with self._catching_signals():  # It is too near the end to stop.
                return self._conclude()
        finally:
            self.checkpointer.release()

    def _conclude(self) -> ModelParts:
        task, state, model = self.task, self.state, self.state.model
        processes.first(lambda: self.checkpointer.save(state))
        average = self._record_last()
        kept = last = state.history[-1]
        if state.best.weights:
            model.denoiser.load_state_dict(state.best.weights)
            kept = next(row for row in state.history if row["iteration"] == state.best.iteration)
        metrics = {
            name: value for name, value in kept.items() if name not in ("iteration", "seconds")
        }
        report = {"kept_iteration": kept["iteration"]} | metrics | task.report(model, kept, last)
        if task.select:
            model, chosen = task.select(model, state.early, state.step.iteration * task.batch_size)
            report |= chosen | {"average": average if kept is last else SHORT}
        config = replace(model.config, training=self.checkpointer.status(state, True) | report)
        codec = task.finish(ModelParts(config, model.denoiser, model.attachments))
        config = replace(
            config, codec=codec, training=self.checkpointer.status(state, True) | report
        )
        finished = ModelParts(config, model.denoiser, model.attachments)
        self.checkpointer.conclude(finished)
        return finished

    def carry_out(self, watch: Callable[[Step], None], may_throttle: bool) -> ModelParts:
        """Train to the end, call `watch` after each iteration, and return the finished model.

        Args:
            may_throttle: Whether a run on the CPU may use fewer threads while cores are busy.
        """
        with throttled(self.on_cpu and may_throttle) as throttle:
            # A notebook keeps a traceback's frames alive. So if `watch` fails, the loop is closed
            # here, which unlocks the folder and puts back the signal handlers.
            with closing(self.__iter__()) as steps:
                for step in steps:
                    throttle.tick()
                    watch(step)
            return self.finish()

    def complete(self, watch: Callable[[Step], None] = lambda step: None) -> ModelParts:
        """Carry out the run for Python's `train` or `distill`, whose caller gets the notices."""
        for notice in self.notices:
            warnings.warn(notice, stacklevel=5)
        # The count of threads decides the last bits, which a run of so many iterations repeats.
        model = self.carry_out(watch, may_throttle=bool(self.settings.seconds))
        for notice in closing_notices(model.config.training):
            warnings.warn(notice, stacklevel=5)
        return model
