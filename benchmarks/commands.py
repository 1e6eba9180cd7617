"""The time of each command on each kind of data, beside the least that it must take.

    python benchmarks/commands.py
    python benchmarks/commands.py --kinds table series --commands sample fill --from python

Each runs on a small input and on one ten times as large, from the shell and from Python. Its floor
is the time inside networks, their backward passes and their optimisers, plus that of reading the
input with NumPy or pandas. From the shell, `import torch` is added. The excess is the time beyond
twice the floor, and the largest stands first. Python's calls follow an untimed one, which imports.

Times are CPU seconds on one thread, or with --clock wall the seconds that pass. `calibrate` works
for as long as it is told to, and `export` runs no network, so neither is timed. The autoencoder of
the kind `latent` has random weights, and `evaluate` writes no page. The kinds `photo`, `latent` and
`upscaling` may download their feature networks. For published pipelines, see pipelines.py.
"""

import argparse
import cProfile
import functools
import os
import pstats
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import chdir
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.ndimage import gaussian_filter
from torch import nn

import undiffuse
from undiffuse.cli.flags import flag
from undiffuse.core import Denoiser
from undiffuse.jobs.diagnose import diagnostics
from undiffuse.kinds import KINDS
from undiffuse.objectives.base import Objective
from undiffuse.settings import Diagnosing

COMMANDS = "train info sample fill denoise forecast likelihood interpolate verify evaluate distill"
UPDATES = {"iterations": 20, "batch_size": 16}
STEPS = {"steps": 4}
SIDE = 16


def cpu_seconds() -> float:
    return time.process_time() + os.times().children_user + os.times().children_system


class Networks:
    """Adds up the seconds inside networks, backward passes and optimisers, each counted once."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock, self.seconds, self.inside = clock, 0.0, False
        nn.Module.__call__ = self._timed(nn.Module.__call__, self._is_network)
        torch.autograd.backward = self._timed(torch.autograd.backward)
        torch.autograd.grad = self._timed(torch.autograd.grad)
        hooked = torch.optim.Optimizer.profile_hook_step  # It wraps each optimiser's `step`.
        torch.optim.Optimizer.profile_hook_step = staticmethod(lambda f: self._timed(hooked(f)))

    @staticmethod
    def _is_network(module: nn.Module) -> bool:
        wraps = isinstance(module, Denoiser | Objective)
        return not wraps and next(module.parameters(), None) is not None

    def _timed(self, function: Callable, counts: Callable = lambda first: True) -> Callable:
        @functools.wraps(function)
        def timed(*arguments: Any, **keywords: Any) -> Any:
            if self.inside or not counts(arguments[0] if arguments else None):
                return function(*arguments, **keywords)
            self.inside, started = True, self.clock()
            try:
                return function(*arguments, **keywords)
            finally:
                self.inside = False
                self.seconds += self.clock() - started

        return timed


@dataclass
class Case:
    """A case holds a kind's data, the settings of `train`, and a condition for each item."""

    data: Any
    settings: dict = field(default_factory=dict)
    condition: np.ndarray | None = None


def pictures(rng: np.random.Generator, count: int) -> np.ndarray:
    smooth = gaussian_filter(rng.normal(size=(count, SIDE, SIDE, 3)), (0, 1.5, 1.5, 0.5))
    return (128 + 40 * smooth / smooth.std()).clip(0, 255).astype(np.uint8)


def table(rng: np.random.Generator, count: int) -> pd.DataFrame:
    age, days = rng.integers(18, 90, count), rng.integers(1000, size=count)
    columns = {"age": age, "income": np.exp(rng.normal(9 + age / 50, 0.5)).round(2)}
    columns |= {"town": rng.choice([*"abcdefgh"], count), "owner": rng.random(count) < age / 100}
    columns |= {"joined": (np.datetime64("2020-01-01") + days).astype(str)}
    return pd.DataFrame(columns | {f"x{k}": rng.normal(age / 20).round(3) for k in range(3)})


def series(rng: np.random.Generator, count: int) -> pd.DataFrame:
    steps = np.arange(count)
    days = (np.datetime64("2010-01-01") + steps).astype(str)
    weekly = 20 + np.sin(2 * np.pi * steps / 7)
    walks = {name: (weekly + rng.normal(0, 0.1, count).cumsum()).round(2) for name in "abc"}
    return pd.DataFrame({"day": days} | walks)


def case_of(kind: str, scale: int) -> Case:
    rng = np.random.default_rng(scale)
    colour, theta = pictures(rng, 50 * scale), rng.random((500 * scale, 3))
    fields = colour[..., 0].astype(np.float32)
    coarse = fields.reshape(-1, 1, SIDE // 2, 2, SIDE // 2, 2).mean((3, 5))
    return {
        "array": Case(fields),
        "photo": Case(colour, {"perceptual": True}),
        "posterior": Case(theta, {}, rng.normal(theta, 0.2)),
        "noisy": Case(rng.normal(fields, 10), {"noise_std": 10}),
        "table": Case(table(rng, 1000 * scale)),
        "series": Case(series(rng, 400 * scale), {"time": "day", "horizon": 7}),
        "latent": Case(colour, {"autoencoder": "autoencoder"}),
        "upscaling": Case(colour, {"upscale": 2, "crop": 8}),
        "downscaling": Case(fields, {"crop": 8}, coarse),
    }[kind]


def save_autoencoder() -> None:
    from diffusers import AutoencoderKL

    torch.manual_seed(0)
    blocks = ["DownEncoderBlock2D"] * 2, ["UpDecoderBlock2D"] * 2
    AutoencoderKL(3, 3, *blocks, [16, 16], norm_num_groups=4).save_pretrained("autoencoder")


def saved(name: str, data: Any) -> str:
    if isinstance(data, pd.DataFrame):
        data.to_csv(f"{name}.csv", index=False)
        return f"{name}.csv"
    np.save(name, data)
    return f"{name}.npy"


def with_gaps(data: Any) -> Any:
    """Return a copy of the data that lacks a tenth of a column, or a corner of each item."""
    if isinstance(data, pd.DataFrame):
        name = data.columns[1]
        return data.assign(**{name: data[name].mask(data.index % 10 == 5)})
    gapped = data.astype(float)
    gapped[(slice(None), *(slice(side // 3) for side in data.shape[1:3]))] = np.nan
    return gapped


def jobs_of(kind: str, case: Case) -> dict[str, tuple[list[str], dict]]:
    """Save a case's files, and return the input and the keywords of each command that it has."""
    count = len(case.data) // 10
    data, few = saved("data", case.data), saved("few", case.data[:count])
    gaps = saved("gaps", with_gaps(case.data[:count]))
    paired = {} if case.condition is None else {"condition": saved("all", case.condition)}
    some = STEPS | ({"condition": saved("some", case.condition[:count])} if paired else {})
    drawn = {"condition": few} if kind == "upscaling" else {} if paired else {"n": count}
    jobs = {
        "train": ([data], case.settings | paired | UPDATES),
        "info": ([], {}),
        "sample": ([], some | drawn),
        "fill": ([gaps], some),
        "denoise": ([few], {} if kind == "noisy" else {"noise_std": 10}),
        "forecast": ([data], STEPS),
        "likelihood": ([few], some),
        "interpolate": ([few], STEPS | {"n": count}),
        "verify": ([few], {}),
        "evaluate": ([data], STEPS | paired | {"n": 2 * count}),
        "distill": ([data], UPDATES | paired),
    }
    able = {"info", "sample", *KINDS[kind].abilities}
    able |= {"interpolate"} if "encode" in able else set()
    able -= {"denoise", "interpolate", "verify"} if paired else set()
    return {name: job for name, job in jobs.items() if name in able}


def from_python(command: str, inputs: list[str], keywords: dict) -> None:
    if command == "train":
        undiffuse.train(*inputs, "model", force=True, **keywords)
    elif command in ("evaluate", "distill"):
        getattr(undiffuse, command)("model", *inputs, **keywords)
    elif command == "verify":
        list(diagnostics(undiffuse.load("model"), *inputs, Diagnosing()))
    else:
        items = np.load(*inputs)[:2] if command == "interpolate" else inputs
        getattr(undiffuse.load("model"), command)(*items, **keywords)


def from_shell(command: str, inputs: list[str], keywords: dict, ending: str) -> None:
    line = [command, *inputs] if command == "train" else [command, "model", *inputs]
    if command not in ("info", "likelihood", "verify", "evaluate"):
        output = command if command in ("train", "distill") else f"out{ending}"
        keywords = keywords | {"output": output, "force": True}
    for name, value in keywords.items():
        line += [flag(name)] if value is True else [flag(name), str(value)]
    run_python("-m", "undiffuse", *line)


def run_python(*arguments: str) -> None:
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"{' '.join(arguments)} failed:\n{result.stderr}")


def read(*names: Any) -> None:
    for name in map(str, names):
        if reader := {".csv": pd.read_csv, ".npy": np.load}.get(Path(name).suffix):
            reader(name)


def measure(given: argparse.Namespace) -> list[dict]:
    wall = given.clock == "wall"
    clock = time.perf_counter if wall else cpu_seconds
    networks = Networks(time.perf_counter if wall else time.process_time)

    def seconds(function: Callable, *arguments: Any) -> float:
        started = clock()
        function(*arguments)
        return clock() - started

    shell, rows = "shell" in given.fronts, []
    torch_import = min(seconds(run_python, "-c", "import torch") for _ in range(2)) if shell else 0
    for kind in given.kinds:
        for scale in given.scales:
            jobs = jobs_of(kind, case_of(kind, scale))
            for command, job in jobs.items():
                if command not in given.commands:
                    if command == "train":
                        from_python(command, *job)
                    continue
                if scale == given.scales[0]:
                    from_python(command, *job)
                networks.seconds = 0.0
                taken = {"python": seconds(from_python, command, *job)}
                floor = networks.seconds + seconds(read, *job[0], *job[1].values())
                if shell:
                    taken["shell"] = seconds(from_shell, command, *job, KINDS[kind].ending)
                for front in given.fronts:
                    least = floor + torch_import * (front == "shell" and command != "info")
                    row = {"command": command, "kind": kind, "input": f"{scale}x", "from": front}
                    row |= {"seconds": taken[front], "floor": least}
                    rows.append(row | {"excess": taken[front] - 2 * least})
                    print(*row.values(), file=sys.stderr)
                if given.profile:
                    (profile := cProfile.Profile()).runcall(from_python, command, *job)
                    pstats.Stats(profile).sort_stats("cumulative").print_stats("undiffuse", 40)
    return rows


def main() -> None:
    kinds, commands = [name for name in KINDS if name != "pipeline"], COMMANDS.split()
    fronts = ["shell", "python"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kinds", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--commands", nargs="+", choices=commands, default=commands)
    parser.add_argument("--from", nargs="+", choices=fronts, default=fronts, dest="fronts")
    parser.add_argument("--scales", nargs="+", type=int, default=[1, 10], help="Input sizes.")
    parser.add_argument("--clock", choices=["cpu", "wall"], default="cpu")
    parser.add_argument("--profile", action="store_true", help="Also print where time goes.")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    with TemporaryDirectory() as folder, chdir(folder):
        os.environ.update(OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="")
        os.environ["UNDIFFUSE_CACHE"] = str(Path(folder, "cache"))
        if "latent" in given.kinds:
            save_autoencoder()
        rows = pd.DataFrame(measure(given)).sort_values("excess", ascending=False)
    print(rows.to_string(index=False, float_format="{:.2f}".format))
    print(f"{(rows.excess <= 0).sum()} of {len(rows)} are within twice their floor.")


if __name__ == "__main__":
    main()
