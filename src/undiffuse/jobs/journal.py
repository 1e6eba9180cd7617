"""A run's metrics log, its previews, and the warnings at its end."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from undiffuse.errors import optional
from undiffuse.kinds import kind_of
from undiffuse.parts import ModelParts
from undiffuse.parts.info import doubts
from undiffuse.settings import Sampling
from undiffuse.storage.folder import METRICS


class Journal:
    """A journal writes a run's metrics and previews to its folder.

    It starts from `history`, the measurements in a resumed checkpoint, and drops anything later.
    """

    def __init__(self, folder: Path, history: list[dict[str, Any]], tensorboard: bool) -> None:
        self._metrics, self._previews = folder / METRICS, folder / "previews"
        self._previews.mkdir(parents=True, exist_ok=True)
        self._metrics.write_text("".join(json.dumps(row) + "\n" for row in history))
        last, self._board = history[-1]["iteration"] if history else 0, None
        for preview in self._previews.glob("iteration-*"):
            if preview.stem > f"iteration-{last:07}":
                preview.unlink()
        if tensorboard:
            writer = optional("torch.utils.tensorboard", "tensorboard").SummaryWriter
            self._board = writer(str(folder / "tensorboard"), purge_step=last + 1)

    def log(self, metrics: dict[str, Any]) -> None:
        """Append a measurement to metrics.jsonl, and to TensorBoard if that is on."""
        with self._metrics.open("a") as file:
            print(json.dumps(metrics), file=file)
        for name, value in metrics.items():
            if self._board and value is not None and name != "iteration":
                self._board.add_scalar(name, value, metrics["iteration"])
                self._board.flush()

    def preview(self, model: ModelParts, iteration: int, batch_size: int) -> None:
        """Write samples from fixed noise, so that previews show only what training changed."""
        settings = Sampling(steps=model.config.sampler.preview_steps)
        path = self._previews / f"iteration-{iteration:07}"
        kind_of(model).generation(model, settings).preview(path, batch_size)


def closing_notices(report: dict[str, Any]) -> Iterator[str]:
    """Yield the warnings that the user should get about a finished run."""
    yield from doubts(report)
    if report["skipped_batches"]:
        yield f"Skipped {report['skipped_batches']} batch(es) whose loss was not finite."
    if report.get("overfitted"):
        yield (
            f"Overfitting: the held-out loss rose after iteration {report['kept_iteration']} of "
            f"{report['iterations']}, so those weights were kept. More data would help."
        )
    for row in report.get("comparison", ()):
        if row["student"] < row["teacher"]:
            continue
        yield (
            f"At `steps={row['steps']}` the student is no better than its teacher's own solver "
            f"(distance {row['student']:.3f} against {row['teacher']:.3f}): distil for longer, or "
            "sample the teacher."
        )
