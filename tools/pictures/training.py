"""Draw docs/pictures/training.png: a run's losses on the digits, and samples along the way."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import undiffuse

PICTURE = Path(__file__).parents[2] / "docs" / "pictures" / "training.png"
SHOWN = (20, 100, 300, 1000)

samples = {}


def keep_samples(progress):
    if progress.iteration in SHOWN:
        samples[progress.iteration] = progress.snapshot().sample(10)


model = undiffuse.train(
    "digits", labels="none", iterations=1000, width=32, batch_size=64, callback=keep_samples
)
history = model.config.training["history"]
figure, axes = plt.subplot_mosaic([["loss", at] for at in SHOWN], figsize=(9, 3.2))
for name in "train_loss", "validation_loss":
    points = [(row["iteration"], row[name]) for row in history]
    axes["loss"].plot(*zip(*points, strict=True), ".-", label=name.replace("_", " "))
axes["loss"].set_xlabel("Iteration")
axes["loss"].legend(frameon=False)
axes["loss"].spines[["top", "right"]].set_visible(False)
for at, images in samples.items():
    axes[at].imshow(np.hstack(np.pad(images, ((0, 0), (0, 0), (1, 1)))), cmap="gray_r")
    axes[at].set_title(f"After {at:,} iterations", fontsize=9, pad=2)
    axes[at].axis("off")
figure.savefig(PICTURE, dpi=110, bbox_inches="tight")
