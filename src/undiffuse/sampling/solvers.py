"""The solvers, by name."""

from dataclasses import replace
from typing import Any

from undiffuse.core import VP, Schedule
from undiffuse.errors import InputError, choose
from undiffuse.sampling.adaptive import Adaptive
from undiffuse.sampling.angular import Angular
from undiffuse.sampling.correcting import DEIS, UniPC
from undiffuse.sampling.first_order import DDIM, Ancestral, Euler
from undiffuse.sampling.grids import FEW
from undiffuse.sampling.loop import Solver
from undiffuse.sampling.multistep import Multistep
from undiffuse.sampling.two_call import Corrected, Heun

SOLVERS: dict[str, Any] = {
    "ddim": DDIM(),
    "euler": Euler(),
    "heun": Heun(),
    "dpm++2m": Multistep(2),
    "dpm++3m": Multistep(3),
    "unipc": UniPC(),
    "deis": DEIS(),
    "angular": Angular(),
    "adaptive": Adaptive(),
    "ancestral": Ancestral(),
    "euler-maruyama": Euler(eta=1.0),
    "dpm++2m-sde": Multistep(2, eta=1.0),
    "churn": Heun(eta=0.5),  # Hand-set: more noise mends earlier errors, and lengthens the steps.
    "langevin": Corrected(),
}


def default_solver(calls: int, usual: str) -> str:
    """Name the default solver: `usual`, or "unipc" for fewer than `FEW` calls.

    Long steps cannot remove fresh noise again, and a polynomial through the noise estimates swings
    too far on them.
    """
    return "unipc" if calls < FEW else usual


def solver_by_name(name: str, schedule: Schedule = VP(), **options: object) -> Solver:  # noqa: B008
    """Look a solver up by name, and set its options.

    Args:
        name: A key of `SOLVERS`.
        schedule: The schedule on which the levels lie, for the solvers that need it.
        **options: Fields of the solver, such as `eta`. Those that are None keep their default.

    Raises:
        InputError: If the name is unknown, or an option does not apply to that solver.
    """
    solver = choose(SOLVERS, name, "solver")
    options = {option: value for option, value in options.items() if value is not None}
    for option in options:
        if not hasattr(solver, option):
            takers = ", ".join(key for key, other in SOLVERS.items() if hasattr(other, option))
            raise InputError(f"`{option}` does not apply to {name}: it is for `solver` {takers}.")
    if hasattr(solver, "schedule"):
        options["schedule"] = schedule
    return replace(solver, **options)


def solvers_for_calls(solver: Solver, calls: int) -> list[Solver]:
    """List a solver for each step down to clean data, so that together they make `calls` calls.

    The last step takes one call. A call that a two-call solver leaves over goes to a DDIM step. An
    adaptive solver gets two steps, whatever `calls` is: down the span, and then to clean data.

    Args:
        solver: The solver to use.
        calls: How many calls of the denoiser to make.
    """
    if not solver.calls:
        return [solver, solver]
    steps, spare = divmod(calls - 1, solver.calls)
    return [*[solver] * steps, *[DDIM()] * spare, solver]
