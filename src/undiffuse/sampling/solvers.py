"""The solvers, by name."""

from dataclasses import replace
from typing import Any

from undiffuse.errors import InputError, choose
from undiffuse.sampling.first_order import DDIM, Ancestral
from undiffuse.sampling.loop import Solver
from undiffuse.sampling.multistep import Multistep

SOLVERS: dict[str, Any] = {
    "ddim": DDIM(),
    "dpm++2m": Multistep(),
    "ancestral": Ancestral(),
    "dpm++2m-sde": Multistep(eta=1.0),
}


def named(name: str, **options: object) -> Solver:
    """The solver `name`, with those of `options` that are not None."""
    solver = choose(SOLVERS, name, "solver")
    options = {option: value for option, value in options.items() if value is not None}
    for option in options:
        if not hasattr(solver, option):
            takers = ", ".join(key for key, other in SOLVERS.items() if hasattr(other, option))
            raise InputError(f"--{option} does not apply to {name}: it is for --solver {takers}.")
    return replace(solver, **options)
