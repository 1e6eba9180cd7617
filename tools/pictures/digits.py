"""Draw docs/pictures/digits.png: real digits beside samples of each class.

The argument is the model folder that docs/images.md trains.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

import undiffuse

PICTURE = Path(__file__).parents[2] / "docs" / "pictures" / "digits.png"
ROWS = 4

model, digits = undiffuse.load(sys.argv[1]), load_digits()
sets = {
    "Real": [digits.images[digits.target == label][::40][:ROWS] for label in range(10)],
    "Samples": [model.sample(ROWS, label=label, seed=label) for label in range(10)],
}
figure, panels = plt.subplots(1, 2, figsize=(9, 2.1), layout="constrained")
for axes, (title, columns) in zip(panels, sets.items(), strict=True):
    tiles = np.pad(columns, ((0, 0), (0, 0), (1, 1), (1, 1)))
    axes.imshow(np.hstack([np.vstack(column) for column in tiles]), cmap="gray_r")
    axes.set(title=title, xticks=[], yticks=[])
figure.savefig(PICTURE, dpi=100)
