"""Draw docs/pictures/inpainting.png: unseen digits that are filled.

The argument is the model folder that docs/inpainting.md trains.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

import undiffuse

PICTURE = Path(__file__).parents[2] / "docs" / "pictures" / "inpainting.png"

model, unseen = undiffuse.load(sys.argv[1]), load_digits().images[:10].astype(np.uint8)
hole = np.zeros((8, 8), bool)
hole[2:6, 2:6] = True
rows = {
    "Original": unseen,
    "With a hole": np.where(hole, np.nan, unseen),
    "Filled": model.fill(unseen, hole),
}
colours = plt.get_cmap("gray_r").with_extremes(bad="tab:orange")
figure, panels = plt.subplots(len(rows), figsize=(7, 2), layout="constrained")
for axes, (title, digits) in zip(panels, rows.items(), strict=True):
    axes.imshow(np.hstack(np.pad(digits, ((0, 0), (0, 0), (1, 1)))), colours, vmin=0, vmax=16)
    axes.set(xticks=[], yticks=[], frame_on=False)
    axes.set_ylabel(title, rotation=0, ha="right", va="center")
figure.savefig(PICTURE, dpi=100)
