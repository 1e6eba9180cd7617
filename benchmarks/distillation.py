"""Sample quality and speed of few-step students, beside their teacher.

    python benchmarks/distillation.py fashion vsd
    python benchmarks/distillation.py fashion vsd continuous meanflow ctm consistency --minutes 3
    python benchmarks/distillation.py labelled vsd
    python benchmarks/distillation.py flowers vsd --data FOLDER_OF_PHOTOGRAPHS
    python benchmarks/distillation.py fashion meanflow --teacherless --minutes 20

Models and samples are kept in --out, and reused. A ratio is to the teacher's distance, with its
default guidance or with none, whichever is less.
"""

import argparse
import json
import time
from functools import cached_property
from pathlib import Path

import corpora
import judge
import numpy as np
import photographs
import torch
from PIL import Image, ImageDraw

import undiffuse
from undiffuse.files.photographs.folder import Framing, read_photographs
from undiffuse.report.distances import kernel_distance, precision_and_recall
from undiffuse.runtime.progress import untracked

SHOWN, SIDE, TEACHER_MINUTES = 10, 64, 10


def coloured(images: np.ndarray) -> np.ndarray:
    """Return as many of the grey images as DINOv2 scores, each repeated over three channels."""
    return images[: photographs.COUNT, ..., None].repeat(3, -1)


class Fashion:
    """Fashion-MNIST, scored by the Fréchet distance in a small classifier and also by DINOv2."""

    count = 4000

    def __init__(self, given: argparse.Namespace) -> None:
        corpus = corpora.fashion(given.data)
        self.judge, self.data = judge.Judge(corpus, given.out), corpus.train[..., 0]
        self.test = corpus.test[..., 0]
        self.labels = {"labels": corpus.labels} if given.corpus == "labelled" else {}
        self.training, self.reference = self.labels, torch.from_numpy(self.judge.reference[:2000])

    def __call__(self, samples: np.ndarray) -> tuple[float, torch.Tensor, np.ndarray]:
        """Return the samples' distance, their features, and the share of each class."""
        images = samples[..., None]
        features = torch.from_numpy(self.judge.features(images[:2000]))
        return self.judge.distance(images), features, self.judge.shares(images)

    @cached_property
    def dino(self) -> photographs.Judge:
        return photographs.Judge(coloured(self.test), coloured(self.test))

    def second_opinion(self, samples: np.ndarray) -> dict:
        """Return the kernel distance and the recall in DINOv2's features."""
        features = self.dino.features(coloured(samples))
        recall = precision_and_recall(self.dino.reference, features)[1]
        return {
            "dino_distance": kernel_distance(self.dino.reference, features),
            "dino_recall": recall,
        }


class Flowers:
    """Flower photographs, scored by the kernel distance in DINOv2's features.

    A sample counts towards the class whose mean features are nearest.
    """

    count = 1000

    def __init__(self, given: argparse.Namespace) -> None:
        items = read_photographs(given.data, Framing((SIDE, SIDE)), untracked)
        order = np.random.default_rng(0).permutation(len(items))
        self.judge = photographs.Judge(items.arrays[order], items.arrays[order])
        self.data, self.labels, self.training = given.data, {}, {"size": SIDE}
        self.reference = self.judge.reference
        classes = np.array([Path(items.names[row]).parent.name for row in order[: self.count]])
        self.means = torch.stack([self.reference[classes == c].mean(0) for c in np.unique(classes)])

    def __call__(self, samples: np.ndarray) -> tuple[float, torch.Tensor, np.ndarray]:
        features = self.judge.features(samples)
        counts = torch.cdist(features, self.means).argmin(1).bincount(minlength=len(self.means))
        return kernel_distance(self.reference, features), features, (counts / len(samples)).numpy()


def measure(task: Fashion | Flowers, folder: Path, **settings: int) -> dict:
    """Sample the model in `folder` and return its figures. Save a strip of the first samples."""
    stem = folder.with_name("-".join([folder.name, *(f"{k}{v}" for k, v in settings.items())]))
    if (kept := Path(f"{stem}.json")).exists():
        return json.loads(kept.read_text())
    model, started = undiffuse.load(folder), time.perf_counter()
    samples = model.sample(task.count, **settings)
    speed = task.count / (time.perf_counter() - started)
    distance, features, shares = task(samples)
    precision, recall = precision_and_recall(task.reference, features)
    row = {"distance": distance, "precision": precision, "recall": recall}
    row |= {"least_share": shares.min(), "greatest_share": shares.max(), "a_second": speed}
    if isinstance(task, Fashion):
        row |= task.second_opinion(samples)
    if classes := list(model.config.classes):  # How often a sample is judged as its label.
        asked = (model.sample(40, label=c, seed=n, **settings) for n, c in enumerate(classes))
        row["as_labelled"] = np.mean([task(each)[2][n] for n, each in enumerate(asked)])
    row = {name: round(float(value), 3) for name, value in row.items()}
    row["updates"] = model.config.training["iterations"]
    Image.fromarray(np.hstack(samples[:SHOWN])).save(f"{stem}.png")
    kept.write_text(json.dumps(row))
    return row


def sheet(rows: dict[str, list[Path]]) -> Image.Image:
    """Lay the strips out on a page: a row for each model, and a column for each step count."""
    width, height = Image.open(next(iter(rows.values()))[0]).size
    page = Image.new("RGB", (150 + 2 * (width + 8), 16 + (height + 2) * len(rows)), "white")
    pen = ImageDraw.Draw(page)
    for row, (name, strips) in enumerate(rows.items()):
        pen.text((4, 24 + (height + 2) * row), name, "black")
        for column, strip in enumerate(strips):
            page.paste(Image.open(strip), (150 + column * (width + 8), 16 + (height + 2) * row))
    for column, title in enumerate(("one call", "two calls")):
        pen.text((150 + column * (width + 8), 2), title, "black")
    return page


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", choices=["fashion", "labelled", "flowers"])
    parser.add_argument("methods", nargs="*")
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "out")
    parser.add_argument("--minutes", type=float, default=10)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--teacherless", action="store_true", help="Train from the data alone.")
    source.add_argument("--dataless", action="store_true", help="Distil without the data.")
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    task = (Flowers if given.corpus == "flowers" else Fashion)(given)
    if not (teacher := given.out / f"teacher-{given.corpus}").exists():
        undiffuse.train(task.data, teacher, minutes=TEACHER_MINUTES, **task.training)
    rows = {"teacher": measure(task, teacher), "unguided": measure(task, teacher, guidance=1)}
    best = min(row["distance"] for row in rows.values())
    print(json.dumps(rows), flush=True)
    strips = {"teacher, every call": [Path(f"{teacher}.png")]}
    how = "-teacherless" * given.teacherless + "-dataless" * given.dataless
    for method in given.methods:
        folder = given.out / f"{given.corpus}-{method}{how}-{given.minutes:g}"
        if not folder.exists() and given.teacherless:
            settings = {"objective": method, "minutes": given.minutes} | task.training
            undiffuse.train(task.data, folder, **settings)
        elif not folder.exists():
            data, labels = (None, {}) if given.dataless else (task.data, task.labels)
            undiffuse.distill(teacher, data, folder, method=method, minutes=given.minutes, **labels)
        counts = undiffuse.load(folder).config.sampler.counts or (1, 2)
        for steps in counts:
            row = measure(task, folder, steps=steps)
            row["ratio"] = round(row["distance"] / best, 2)
            print(folder.name, steps, json.dumps(row), flush=True)
        strips[method] = [Path(f"{folder}-steps{steps}.png") for steps in counts]
    sheet(strips).save(given.out / f"students-{given.corpus}{how}.png")


if __name__ == "__main__":
    main()
