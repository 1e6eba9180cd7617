"""Saving a run's checkpoints, and resuming only with the same data and settings."""

import json
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import nn

from undiffuse.errors import InputError, optional
from undiffuse.jobs.loading import open_model
from undiffuse.jobs.run_folder import RunFolder
from undiffuse.jobs.task import RunState
from undiffuse.parts import Config, ModelParts
from undiffuse.runtime import processes
from undiffuse.settings import ModelSource, PathName, Running
from undiffuse.storage import atomic
from undiffuse.storage.folder import read_config, read_report, write_checkpoint, write_folder
from undiffuse.training import state as flat
from undiffuse.training.loop import Step

T = TypeVar("T")
# These change how a run is carried out and not what it computes, or are told by their digests.
INCIDENTAL = {"device", "checkpoint_seconds", "accumulate", "compile", "tensorboard", "condition"}


class Checkpointer:
    """A checkpointer links a run to its folder. Only the first process reads and writes.

    Attributes:
        resuming: Whether the folder holds a checkpoint or the finished model of this run.
        complete: Whether the run in the folder has finished.
    """

    def __init__(self, output: PathName | None, settings: Running, device: torch.device) -> None:
        if output is None:
            settings.refuse(["resume", "tensorboard"], "needs an `output` folder")
        if settings.tensorboard:
            optional("tensorboard", "tensorboard")
        processes.join(device)
        self.path, self._device = None if output is None else Path(output), device
        self._folder = RunFolder(self.path, settings.force, settings.resume) if self.path else None
        self._saved = processes.first(self._folder.open) if self._folder else None
        self._then = self._saved.about if self._saved else {}
        self.resuming, self.complete = bool(self._saved), bool(self._then.get("finished"))
        self._identity: dict[str, Any] = {"plan": self._then.get("plan", {})}

    def _refuse_changes(self, part: str, now: dict[str, Any], wording: str) -> None:
        self._identity[part], then = now, self._then.get(part, {})
        for name, value in json.loads(atomic.to_json(now)).items():
            if name not in INCIDENTAL and then.get(name, value) != value:
                change = wording.format(name=name, then=then[name], now=value)
                raise InputError(
                    f"Cannot resume {self.path}: {change}. To go on from its weights in a new run, "
                    f"use `init={str(self.path)!r}`."
                )

    def same_settings(self, settings: Running) -> None:
        """Record the settings, and refuse to resume a run that had others."""
        self._refuse_changes(
            "settings", settings.summary(), "`{name}` was {then}, and is now {now}"
        )

    def same_inputs(self, digests: dict[str, str]) -> None:
        """Record the inputs' digests, and refuse to resume a run that had others.

        All processes must have the same inputs, too.
        """
        self._refuse_changes("inputs", digests, "{name} changed")
        if processes.largest(digests != processes.first(lambda: digests))[0]:
            raise InputError("The processes have different data: give each machine the same files.")

    @property
    def batch_size(self) -> int | None:
        """The batch size of the resumed run, which another machine might choose otherwise."""
        return self._then.get("batch_size")

    def saved_prior(self) -> dict[str, torch.Tensor]:
        """Return the state dict of the prior in the checkpoint, which is empty if there is none."""
        average = flat.group(self._saved.tensors, "average") if self._saved else {}
        return {k.removeprefix("prior."): v for k, v in average.items() if k.startswith("prior.")}

    def planned(self, name: str, choose: Callable[[], T]) -> T:
        """Make a choice that depends on the machine once, for all processes and for resuming."""
        plan = self._identity["plan"]
        if name not in plan:
            plan[name] = processes.first(choose)
        return plan[name]

    def _saved_model(self) -> Path | None:
        """Return the folder if its model is this run's, which is written second."""
        if (
            self.path
            and self.resuming
            and read_report(self.path).get("inputs") == self._then["inputs"]
        ):
            return self.path
        return None

    def saved_config(self) -> Config | None:
        """Return the config of the run that is resumed, or None for a new run."""
        folder = processes.first(self._saved_model)
        return processes.first(lambda: read_config(folder)) if folder else None

    def initial_model(
        self, init: ModelSource | None, network: nn.Module | None
    ) -> ModelParts | None:
        """Open the model in `init`, or the run's own once it has saved one."""
        if init is None or isinstance(init, ModelParts):
            return init
        return open_model(self._saved_model() or init, self._device, network)

    def begin(self, state: RunState) -> None:
        """Restore `state` from the checkpoint, if there is one, and lock the folder."""
        if self.resuming:
            self._restore(state)
        if folder := self._folder:
            processes.first(lambda: folder.lock(fresh=not self.resuming))

    def release(self) -> None:
        """Unlock the folder, so that another run may use it."""
        if self._folder:
            self._folder.unlock()

    def status(self, state: RunState, finished: bool) -> dict[str, Any]:
        """Return the report of the run so far."""
        return self._identity | {
            "finished": finished,
            "batch_size": state.task.batch_size,
            "iterations": state.step.iteration,
            "history": state.history,
            "skipped_batches": state.step.skipped,
            "seconds": round(state.budget.elapsed, 2),
        }

    def save(self, state: RunState) -> None:
        """Write the checkpoint, and then the model as it is so far."""
        if not self.path:
            return
        groups = {
            "objective": state.task.objective.state_dict(),
            "average": state.model.denoiser.state_dict(),
            "longer": state.longer.module.state_dict() if state.longer else {},
            "early": state.early,
            "best": state.best.weights,
            "optimisers": flat.optimiser_state(state.task.optimisers),
            "scale": state.scale.state_dict() if state.scale else {},
        }
        status = self.status(state, finished=False)
        about = {
            "step": state.step._replace(halt=0)._asdict(),
            "due": state.due,
            "allowed": state.budget.seconds,
            "set_up": state.budget.set_up,
            "best": [state.best.loss, state.best.iteration],
        }
        write_checkpoint(self.path, flat.flatten(groups), status | about)
        config = replace(state.model.config, training=status)
        write_folder(self.path, ModelParts(config, state.model.denoiser, state.model.attachments))

    def _restore(self, state: RunState) -> None:
        assert self._saved
        tensors, about = self._saved
        try:
            state.task.objective.load_state_dict(flat.group(tensors, "objective"))
            state.model.denoiser.load_state_dict(flat.group(tensors, "average"))
            flat.load_optimisers(state.task.optimisers, flat.group(tensors, "optimisers"))
        except RuntimeError as error:
            raise InputError(f"Cannot resume {self.path}: the network changed.") from error
        state.best.weights = flat.group(tensors, "best")
        state.best.loss, state.best.iteration = about["best"]
        state.step, state.due, state.history = Step(**about["step"]), about["due"], about["history"]
        state.average.updates, state.early = state.step.iteration, flat.group(tensors, "early")
        if state.longer:  # A checkpoint of format 1 has none.
            longer = flat.group(tensors, "longer") or flat.group(tensors, "average")
            state.longer.module.load_state_dict(longer)
            state.longer.updates = state.step.iteration
        if state.scale and (scale := flat.group(tensors, "scale")):  # Only float16 saves one.
            state.scale.load_state_dict(scale)
        state.budget.seconds, state.budget.set_up = about["allowed"], about.get("set_up", 0.0)
        state.budget.started = time.monotonic() - about["seconds"]

    def conclude(self, model: ModelParts) -> None:
        """Write the finished model, which leaves nothing to resume."""
        if folder := self._folder:
            processes.first(lambda: write_folder(folder.path, model))
            processes.first(folder.drop_checkpoint)
