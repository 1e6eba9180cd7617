"""Running a whole update as one CUDA graph, after checking it against the plain update.

A small network's time goes on launching kernels, which a graph does at once. A graph repeats the
kernels that it recorded, on the same memory, and runs no Python. So all that differs between
updates is first copied into fixed tensors: the batch, its random numbers and the rates.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor

from undiffuse.core import Condition, Draws
from undiffuse.runtime.devices import captured, send
from undiffuse.training.update import Pace, Update

# The largest gap between the two results, as a share of the update's own change. It is hand-set:
# a GPU sums in no fixed order, and Adam and Muon magnify the last bits of a small gradient.
TOLERANCE = 0.1

Request = Callable[[Draws], Tensor]
State = dict[str, list[Tensor]]


class _Noting(Draws):
    """Draws that note what is asked of them, so that other draws can be asked the same."""

    def __init__(self, draws: Draws) -> None:
        self.places, self._draws = draws.places, draws
        self.requests: list[Request] = []

    def _note(self, request: Request) -> Tensor:
        self.requests.append(request)
        return request(self._draws)

    def normal(self, like: Tensor) -> Tensor:
        form = like.new_empty(()).expand(like.shape)
        return self._note(lambda draws: draws.normal(form))

    def uniform(self) -> Tensor:
        return self._note(lambda draws: draws.uniform())

    def stratified(self) -> Tensor:
        return self._note(lambda draws: draws.stratified())


class Drawn(Draws):
    """Random numbers that were drawn beforehand, and are handed out in order.

    Args:
        numbers: The result of each draw that will be asked for: (B, ...).
    """

    def __init__(self, numbers: list[Tensor]) -> None:
        self.places, self._left = range(len(numbers[0])), list(numbers)

    def normal(self, like: Tensor) -> Tensor:
        return self._left.pop(0)

    def uniform(self) -> Tensor:
        return self._left.pop(0)

    def stratified(self) -> Tensor:
        return self._left.pop(0)


def _tensors(batch: tuple[Any, ...]) -> dict[str, Tensor]:
    return {"clean": batch[0]} | batch[1].tensors()


def _form(tensors: dict[str, Tensor]) -> list[tuple[Any, ...]]:
    return [(name, x.shape, x.dtype, x.device) for name, x in tensors.items()]


def _copy(state: State) -> State:
    return {name: [x.detach().clone() for x in tensors] for name, tensors in state.items()}


def _distance(these: list[Tensor], those: list[Tensor]) -> float:
    gaps = [(a.detach().float() - b.float()).norm() for a, b in zip(these, those, strict=True)]
    return float(torch.stack(gaps).norm())


class Graphed:
    """An `Update` that runs as a CUDA graph, or as it is if the graph fails or differs.

    The first update is plain, and makes the optimisers' state. The second is also captured. The
    third is made both ways from one state, and the results are compared. Its batch and rates are
    new to the graph, so a number that was frozen into it shows. A batch of another shape than the
    captured one always takes the plain path.

    Args:
        update: An update in one process and one pass, whose batches are `Batch`es. Its objective
            must depend on nothing but tensors: Python's own state is frozen at the capture, and so
            are the optimisers' peak rates.
    """

    def __init__(self, update: Update) -> None:
        # A bound method as the stage would be a cycle, and keep the graph's memory after the run.
        self._update, self._stage = update, Graphed._first
        self._replay: Callable[[], Tensor] | None = None
        self._inputs: dict[str, Tensor] = {}

    def __call__(self, batch: tuple[Any, ...], pace: Pace) -> Tensor:
        """Make one update, and return its loss, which the next one may overwrite."""
        # The plain path gets tensors too, so that a resumed run rounds as an unbroken one does.
        pace = Pace(*send(torch.tensor(pace, dtype=torch.float32), self._update.device).unbind())
        other = self._inputs and _form(_tensors(batch)) != _form(self._inputs)
        return self._plain(batch, pace) if other else self._stage(self, batch, pace)

    def _plain(self, batch: tuple[Any, ...], pace: Pace) -> Tensor:
        return self._update(batch, pace)

    def _first(self, batch: tuple[Any, ...], pace: Pace) -> Tensor:
        noting = _Noting(batch[2])
        loss = self._update((*batch[:2], noting), pace)
        self._inputs = {name: x.clone() for name, x in _tensors(batch).items()}
        self._requests, self._stage = noting.requests, Graphed._capturing
        return loss

    def _changing(self, batch: tuple[Any, ...], pace: Pace) -> list[Tensor]:
        """Return the rates, and then the batch's random numbers from their start."""
        draws = batch[2][:]
        return [*cast(Sequence[Tensor], pace), *(request(draws) for request in self._requests)]

    def _restorer(self) -> Callable[[], None]:
        """Return a function that puts the update's state and the device's generator back."""
        state, device = self._update.state(), self._update.device
        saved, generator = _copy(state), torch.cuda.get_rng_state(device)

        @torch.no_grad()
        def restore() -> None:
            for name, tensors in state.items():
                for tensor, value in zip(tensors, saved[name], strict=True):
                    tensor.copy_(value)
            torch.cuda.set_rng_state(generator, device)

        return restore

    def _give_up(self, reason: str) -> None:
        self._stage, self._replay, self._inputs = Graphed._plain, None, {}
        warnings.warn(
            f"Training goes on without a CUDA graph, and so more slowly: {reason}.", stacklevel=2
        )

    def _capturing(self, batch: tuple[Any, ...], pace: Pace) -> Tensor:
        self._fixed = self._changing(batch, pace)
        numbers = self._fixed[len(pace) :]
        update, inputs, restore = self._update, self._inputs, self._restorer()

        def work() -> Tensor:
            fixed = inputs["clean"], Condition.from_tensors(inputs), Drawn(numbers)
            return update(fixed, pace)

        try:
            self._replay, self._stage = captured(work, update.device), Graphed._checking
        except Exception as error:
            self._give_up(f"the capture failed ({_first_line(error)})")
        restore()
        return update(batch, pace)

    def _checking(self, batch: tuple[Any, ...], pace: Pace) -> Tensor:
        update, restore = self._update, self._restorer()
        try:
            before = _copy(update.state())
            before["loss"] = [(loss := update((*batch[:2], batch[2][:]), pace)).new_zeros(())]
            plain = _copy(update.state()) | {"loss": [loss]}
            if not _distance(plain["weights 0"], before["weights 0"]):
                return loss  # A skipped batch would prove nothing, so the next is checked.
            restore()
            ours = update.state() | {"loss": [loss := self._replaying(batch, pace)]}
            differing = [
                name
                for name, expected in plain.items()
                if not _distance(ours[name], expected)
                <= TOLERANCE * _distance(before[name], expected)
            ]
            if not differing:
                self._stage = Graphed._replaying
                return loss
            reason = f"its update differs from the plain one, in {', '.join(differing)}"
        except Exception as error:  # Such as too little memory for the graph and the plain path.
            reason = f"its check failed ({_first_line(error)})"
        self._give_up(reason)
        restore()
        return update(batch, pace)

    def _replaying(self, batch: tuple[Any, ...], pace: Pace) -> Tensor:
        """Copy the batch, its random numbers and the rates to the graph's tensors, and run it."""
        assert self._replay
        given = [*_tensors(batch).values(), *self._changing(batch, pace)]
        for fixed, value in zip([*self._inputs.values(), *self._fixed], given, strict=True):
            fixed.copy_(value)
        return self._replay()


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
