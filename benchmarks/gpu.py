"""Everything that needs a CUDA card, in under 9 minutes and with no download, as one table.

    make gpu
    PYTHONPATH=src python benchmarks/gpu.py    # The same, where PyTorch is already installed.
    python benchmarks/gpu.py --device cpu --tiny    # A rehearsal, whose times mean nothing.

It runs the GPU tests, then each command, then throughput beside diffusers. The stages run in a
worker process, which is replaced when one fails or overruns, so the others still run. This process
imports only the standard library, so that it can report whatever is missing.

The exit status is 1 if a stage failed or ran out of time, and 2 if none could start.
"""

import argparse
import multiprocessing
import os
import re
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
SECONDS = 520  # All stages end by then, which leaves time to stop the last within 9 minutes.
GRACE = 4  # The seconds in which an interrupted stage may say how far it got.
ENDS = {"tests": 0.35, "commands": 0.6, "throughput": 1.0}  # Each part's end, as a share of that.
NETWORKS = {"unet-large": 32, "transformer-large": 64}  # And their widths in a rehearsal.


class Skipped(Exception):
    """A stage found nothing to do."""


@dataclass(frozen=True)
class Stage:
    """A stage is one row of the table.

    Attributes:
        job: A function that does the work, and returns its measurements by name.
        limit: The most seconds that it may take.
        needs: The optional packages without which it is skipped.
        alone: Whether it leaves its process unfit for other stages.
    """

    name: str
    job: Callable[[], dict]
    limit: float
    needs: tuple[str, ...] = ()
    alone: bool = False


class Row(NamedTuple):
    """The outcome of a stage, whose result is passed, failed, timed out or skipped."""

    stage: str
    result: str
    seconds: float
    detail: dict | str


# The jobs, which run in the worker.


def describe(device: str) -> dict:
    """Return the name of the hardware and PyTorch's version, once the library is known to load."""
    import torch

    if device == "cuda" and not torch.cuda.is_available():
        raise Skipped(f"PyTorch {torch.__version__} finds no CUDA card")
    import undiffuse.api  # noqa: F401

    if device == "cpu":
        return {"name": "The CPU, as a rehearsal", "PyTorch": torch.__version__}
    card = torch.cuda.get_device_properties(0)
    return {"name": card.name, "GiB": card.total_memory / 2**30, "PyTorch": torch.__version__}


def run_tests(path: Path, processes: int) -> dict:
    import pytest

    counts: dict[str, int] = {}

    class Counter:
        def pytest_terminal_summary(self, terminalreporter) -> None:
            for outcome in ("passed", "failed", "error", "skipped"):
                if reports := terminalreporter.stats.get(outcome):
                    counts[outcome] = len(reports)

    options = f"-m gpu -q --tb=short -p no:cacheprovider --dist=load -n {processes}"
    status = pytest.main([str(path), *options.split()], [Counter()])
    if status != pytest.ExitCode.OK:
        raise RuntimeError(f"{as_text(counts)} (pytest: {pytest.ExitCode(status).name})")
    if "passed" not in counts:
        raise Skipped(as_text(counts))
    return counts


def write_inputs(side: int, count: int) -> dict:
    """Write images of random waves, a few of them with a mask, and a daily series."""
    import numpy as np

    rng = np.random.default_rng(0)
    waves = np.sin(np.arange(side)[:, None] * rng.random((2, count, 1, 3)) + 9 * rng.random(3))
    images = 128 + 100 * waves[0][:, None] * waves[1][:, :, None]
    images = rng.normal(images, 4).astype(np.uint8)
    np.save("images.npy", images)
    np.save("few.npy", images[:2])
    np.save("mask.npy", np.tri(side))
    values = np.sin(np.arange(count)) + rng.normal(0, 0.1, count)
    Path("series.csv").write_text("t,y\n" + "".join(f"{t},{y}\n" for t, y in enumerate(values)))
    return {"images": count, "side": side}


def run_command(line: str) -> dict:
    """Run a command line. If it trains a model, return the sizes that it chose."""
    import undiffuse
    from undiffuse.cli import main

    words = line.split()
    try:
        main(words)
    except SystemExit as stop:
        if stop.code:
            raise RuntimeError(f"exit status {stop.code}") from None
    if words[0] not in ("train", "distill"):
        return {}
    model = undiffuse.load(words[words.index("-o") + 1], device="cpu")
    report = model.config.training
    return {"parameters": model.parameters} | {n: report[n] for n in ("batch_size", "iterations")}


def run_throughput(side: str, network: str, options: argparse.Namespace) -> dict:
    import throughput

    return throughput.SIDES[side](network, options)


# The stages.


def test_stages(given: argparse.Namespace) -> Iterator[Stage]:
    """Yield a stage for each file that has tests marked `gpu`."""
    processes = 0 if given.tiny else min(8, (os.cpu_count() or 1) // 2)
    for path in sorted((ROOT / "tests").rglob("test_*.py"), key=lambda path: len(path.parts)):
        source = path.read_text("utf-8")
        if re.search(r"pytest\.mark\.gpu\b", source):
            peer = ("diffusers",) if re.search("^(from|import) diffusers", source, re.M) else ()
            name, job = path.relative_to(ROOT).as_posix(), partial(run_tests, path, processes)
            yield Stage(name, job, 110, ("pytest", "xdist", *peer), alone=True)


def command_lines(tiny: bool) -> list[str]:
    """Return a line for each command. Later lines use the models that earlier ones made."""
    budget = "--iterations 2 --width 8 --batch-size 4" if tiny else "--minutes 0.15"
    student = "--iterations 2 --batch-size 4" if tiny else budget
    steps, count = ("--steps 2", 8) if tiny else ("", 256)
    return [
        f"train images.npy -o model {budget}",
        "info model",
        f"sample model -n {count} -o samples.npy {steps}",
        "denoise model few.npy --noise-std 10 -o denoised.npy",
        f"fill model few.npy --mask mask.npy -o filled.npy {steps}",
        f"restore model few.npy --blur 1 -o restored.npy {steps}",
        f"interpolate model few.npy -o between.npy {steps}",
        f"likelihood model few.npy -o scores.csv {steps}",
        f"evaluate model images.npy -n {count} {steps}",
        "verify model few.npy",
        f"calibrate model --steps {2 if tiny else 5} --minutes {0.02 if tiny else 0.15} -o solved",
        f"distill model images.npy -o student {student}",
        "export student -o student.onnx",
        f"train series.csv --time t --horizon 4 -o forecaster {budget}",
        f"forecast forecaster series.csv -o forecast.csv {steps}",
    ]


def command_stages(given: argparse.Namespace) -> Iterator[Stage]:
    yield Stage("inputs", partial(write_inputs, *((4, 40) if given.tiny else (32, 5000))), 30)
    for line in command_lines(given.tiny):
        command = line.split()[0]
        placed = line if command in ("info", "export") else f"{line} --device {given.device}"
        needs = ("onnx", "onnxscript") if command == "export" else ()
        yield Stage(line.strip(), partial(run_command, placed), 45, needs)


def throughput_stages(given: argparse.Namespace) -> Iterator[Stage]:
    """Yield each network's peer and then the network, and last the slow compiled runs."""

    def stage(side: str, network: str, compiled: bool = False) -> Stage:
        width, batch, repeats = (NETWORKS[network], 1, 1) if given.tiny else (None, 128, 15)
        sizes = {"width": width, "batch_size": batch, "repeats": repeats}
        sizes["calls"] = 2 if given.tiny else 18
        options = argparse.Namespace(device=given.device, compile=compiled, **sizes)
        name = f"{network}, {side}" + ", compiled" * compiled
        needs = ("diffusers",) * (side == "diffusers") + ("triton",) * compiled
        job = partial(run_throughput, side, network, options)
        return Stage(name, job, 120 if compiled else 45, needs)

    for network in NETWORKS:
        yield from (stage("diffusers", network), stage("undiffuse", network))
    if not given.tiny:
        yield from (stage("undiffuse", network, compiled=True) for network in NETWORKS)


PARTS = {"tests": test_stages, "commands": command_stages, "throughput": throughput_stages}


# Running them.


def serve(connection: Connection, folder: str, log: Path) -> None:
    """Run each job that arrives, in `folder` and with its output in `log`, and send its outcome."""
    if hasattr(os, "setsid"):
        os.setsid()  # So that its own children are stopped with it.
    os.chdir(folder)
    with log.open("a") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    with suppress(EOFError, KeyboardInterrupt):
        while job := connection.recv():
            try:
                outcome = "passed", job()
            except Skipped as reason:
                outcome = "skipped", str(reason)
            except Exception as error:
                traceback.print_exc()
                outcome = "failed", f"{type(error).__name__}: {error}"
            sys.stdout.flush()
            connection.send(outcome)


class Worker:
    """A worker runs stages in another process, which it starts when one is needed."""

    def __init__(self, folder: str, log: Path) -> None:
        self._place, self._log, self._process = (folder, log), log, None

    def run(self, stage: Stage, seconds_left: float) -> Row:
        """Run a stage within its own limit and `seconds_left`. No outcome is an error here."""
        if missing := [name for name in stage.needs if find_spec(name) is None]:
            return Row(stage.name, "skipped", 0, f"needs {' and '.join(missing)}")
        limit, started = min(stage.limit, seconds_left), time.monotonic()
        if limit <= 0:
            return Row(stage.name, "timed out", 0, "earlier stages left it no time")
        with self._log.open("a") as file:
            print(f"\n== {stage.name}", file=file)
        try:
            result, detail = self._outcome(stage.job, limit)
        except (EOFError, OSError):
            result, detail = "failed", "its process died"
        if stage.alone or result in ("failed", "timed out"):  # A CUDA error outlasts its stage.
            self.stop()
        return Row(stage.name, result, time.monotonic() - started, detail)

    def _outcome(self, job: Callable[[], dict], limit: float) -> tuple[str, dict | str]:
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._connection, theirs = context.Pipe()
            self._process = context.Process(target=serve, args=(theirs, *self._place))
            self._process.start()
            theirs.close()
        self._connection.send(job)
        if self._connection.poll(limit):
            return self._connection.recv()
        detail = f"stopped after {limit:.0f} s"
        with suppress(EOFError, OSError, AttributeError):  # Windows has no process groups.
            os.killpg(self._process.pid, signal.SIGINT)
            if self._connection.poll(GRACE):
                detail += f": {as_text(self._connection.recv()[1])}"
        return "timed out", detail

    def stop(self) -> None:
        """Let the process end by itself if it will, and then kill it and its children."""
        if self._process is not None:
            self._connection.close()
            self._process.join(GRACE)
            with suppress(OSError, AttributeError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()
            self._process.join(1)
            self._process = None


def as_text(detail: dict | str) -> str:
    """Return measurements, or the first line of a message, as the text of a table's cell."""
    if isinstance(detail, str):
        return detail.partition("\n")[0][:200].replace("|", "\\|")

    def shown(value: object) -> str:
        if isinstance(value, int | float):
            return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        return str(value)

    return ", ".join(f"{name.replace('_', ' ')} {shown(value)}" for name, value in detail.items())


def beside_peer(row: Row, earlier: list[Row]) -> Row:
    """Add to a row of throughput how many times as fast it is as diffusers, if both were timed."""
    name = row.stage.partition(", undiffuse")[0] + ", diffusers"
    for peer in earlier:
        if peer.stage == name and peer.result == row.result == "passed":
            ours, theirs = row.detail, peer.detail
            ratios = {
                "training_over_diffusers": ours["images_a_second"] / theirs["images_a_second"],
                "sampling_over_diffusers": theirs["sampling_seconds"] / ours["sampling_seconds"],
            }
            return row._replace(detail=ours | ratios)
    return row


def line_of(row: Row) -> str:
    return f"| `{row.stage}` | {row.result} | {row.seconds:.1f} | {as_text(row.detail)} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--tiny", action="store_true", help="Use tiny sizes, and do not compile.")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--seconds", type=float, default=SECONDS, help="The limit of all stages.")
    parser.add_argument("--out", type=Path, default=ROOT / "benchmarks/out/gpu.md")
    given, started = parser.parse_args(), time.monotonic()
    log = given.out.resolve().with_suffix(".log")
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_text("")
    # The worker changes folder, so a relative path would no longer find the library.
    paths = [os.path.abspath(p) for p in os.environ.get("PYTHONPATH", "").split(os.pathsep) if p]
    os.environ.update(PYTHONPATH=os.pathsep.join(paths), HF_HUB_OFFLINE="1")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["UNDIFFUSE_CACHE"] = folder
        worker = Worker(folder, log)
        try:
            return run_all(worker, given, started)
        finally:
            worker.stop()


def run_all(worker: Worker, given: argparse.Namespace, started: float) -> int:
    """Run the stages, write the table again after each, and return the exit status."""
    machine = worker.run(Stage("machine", partial(describe, given.device), 90), given.seconds)
    if machine.result != "passed":
        hint = "To rehearse on the CPU, add --device cpu --tiny."
        hint = hint if machine.result == "skipped" else "It needs the library and its dependencies."
        print(f"Nothing was run: {as_text(machine.detail)}. {hint}", file=sys.stderr)
        return 2
    lines = [f"# {machine.detail.pop('name')} ({as_text(machine.detail)})", ""]
    lines += ["| Stage | Result | Seconds | Details |", "| --- | --- | --- | --- |"]
    print(*lines, sep="\n", flush=True)
    rows: list[Row] = []
    parts = [part for part in PARTS if part in given.parts]
    for part in parts:
        end = started + given.seconds * (1 if part == parts[-1] else ENDS[part])
        for stage in PARTS[part](given):
            rows.append(beside_peer(worker.run(stage, end - time.monotonic()), rows))
            lines.append(line_of(rows[-1]))
            print(lines[-1], flush=True)
            given.out.write_text("\n".join(lines) + "\n", "utf-8")
    print(f"\nThe table is in {given.out}, and each stage's output is in the .log beside it.")
    return int(any(row.result in ("failed", "timed out") for row in rows))


if __name__ == "__main__":
    sys.exit(main())
