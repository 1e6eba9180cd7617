"""Options and progress that `train` and `distill` share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from undiffuse.cli import common
from undiffuse.errors import Interrupted
from undiffuse.settings import DEFAULT_MINUTES

if TYPE_CHECKING:
    from undiffuse.workflows.run import Run

Folder = Annotated[Path, Option("--output", "-o", help="The model folder to write.")]
Minutes = Annotated[
    float | None, Option(help=f"Wall-clock time; {DEFAULT_MINUTES:g} without --iterations.")
]
Iterations = Annotated[int | None, Option(help="Updates; reproducible with --seed.")]
Labels = Annotated[str | None, Option(help="A file of classes, an array's name in DATA, or none.")]
LearningRate = Annotated[float | None, Option(help="Adam's; Muon's follows.")]
Init = Annotated[str | None, Option(help="A model to start from: to fine-tune it, or to go on.")]
Resume = Annotated[bool, Option("--resume", help="Go on with the run in the output folder.")]
CheckpointSeconds = Annotated[float, Option(help="The time between checkpoints.")]
Accumulate = Annotated[int, Option(help="Passes that share each batch, to save memory.")]
Tensorboard = Annotated[bool, Option("--tensorboard", help="Also log to OUTPUT/tensorboard.")]


@contextmanager
def _stopping() -> Iterator[None]:
    """The exit status is the one that a shell gives for the signal."""
    try:
        yield
    except Interrupted as stop:
        common.say(str(stop))
        raise Exit(128 + stop.signal) from None


def follow(run: "Run", title: str, as_json: bool) -> None:
    """Carry a run out, and tell how it goes."""
    from undiffuse.workflows.journal import notices

    for notice in run.notices:
        common.say(notice)
    with _stopping(), common.progress_bar(title) as update:
        for step in run:
            last = run.history[-1] if run.history else {}
            shown = ((k, v) for k, v in last.items() if v and k not in ("iteration", "seconds"))
            figures = "".join(f", {k.replace('_', ' ')} {v:.4f}" for k, v in shown)
            update(step.progress, f"iteration {step.iteration}{figures}")
    model = run.finish()
    report = model.config.training
    for row in report.get("comparison", ()):
        common.say(
            f"Distance from the teacher's samples at --steps {row['steps']}: "
            f"{row['student']:.3f}, against {row['teacher']:.3f} for its own solver."
        )
    for notice in notices(report):
        common.say(notice)
    message = (
        f"Saved {run.output} after {report['iterations']:,} iterations in "
        f"{report['seconds']:.0f} s."
    )
    if run.done:
        message = f"{run.output} is complete already."
    common.conclude({"output": str(run.output)} | model.info(), as_json, message)
