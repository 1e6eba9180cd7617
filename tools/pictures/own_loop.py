"""Draw docs/pictures/own-loop.png, by running the first example of docs/your-own-network.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import torch

DOCS = Path(__file__).parents[2] / "docs"

torch.manual_seed(0)
names = {}
exec(re.findall(r"```python\n(.*?)```", (DOCS / "your-own-network.md").read_text(), re.S)[0], names)
labels = names["condition"]["label"]
sets = {
    "Data": names["batch"](1000),
    "Samples": (names["plain"], labels),
    "Guidance 3": (names["guided"], labels),
}
figure, panels = plt.subplots(1, 3, figsize=(8, 2.9), layout="constrained")
for axes, (title, (points, classes)) in zip(panels, sets.items(), strict=True):
    axes.scatter(*points.T, s=4, c=[f"C{label}" for label in classes.tolist()], linewidths=0)
    axes.set(title=title, xlim=(-2, 2), ylim=(-2, 2), xticks=[], yticks=[], aspect=1)
figure.savefig(DOCS / "pictures" / "own-loop.png", dpi=100)
