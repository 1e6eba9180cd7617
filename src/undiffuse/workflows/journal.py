"""What a run leaves in its model folder as it goes: a metrics log and preview pictures."""

import json
from pathlib import Path
from typing import Any

from undiffuse.data.pictures import picture
from undiffuse.model import Model


class Journal:
    def __init__(self, folder: Path) -> None:
        self._metrics, self._previews = folder / "metrics.jsonl", folder / "previews"
        self._previews.mkdir(parents=True, exist_ok=True)
        self._metrics.write_text("")
        for stale in self._previews.glob("iteration-*"):
            stale.unlink()

    def log(self, metrics: dict[str, float | None]) -> None:
        with self._metrics.open("a") as file:
            print(json.dumps(metrics), file=file)

    def preview(self, model: Model, iteration: int, count: int) -> None:
        """The same noise each time, so that the pictures show only what training changed."""
        path = self._previews / f"iteration-{iteration:07}"
        steps = None if model.config.student else 10
        if model.codec.tabular:
            rows: Any = next(model.stream(100, steps=steps, style="text"))
            rows.to_csv(path.with_suffix(".csv"), index=False)
        else:
            picture(model.sample(count, steps=steps), model.codec).save(path.with_suffix(".png"))
