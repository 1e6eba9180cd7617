"""Draw docs/pictures/restoring.png: an unseen part of a micrograph that is deblurred.

The argument is the model folder that docs/restoring.md trains.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import skimage.data
from scipy.ndimage import gaussian_filter

import undiffuse

PICTURE = Path(__file__).parents[2] / "docs" / "pictures" / "restoring.png"

model, truth = undiffuse.load(sys.argv[1]), skimage.data.immunohistochemistry()[384:, :128]
blurred = gaussian_filter(truth[None].astype(np.float32), 2, axes=(1, 2))
blurred += np.random.default_rng(0).normal(0, 2, blurred.shape)
best = model.restore(blurred, blur=2, mean=True, uncertainty=True)
first, second = model.restore(blurred, blur=2, draws=2)[0]
images = {
    "Measurement": blurred[0],
    "Mean": best.values[0],
    "Uncertainty": best.uncertainty[0].mean(2),
    "A draw": first,
    "Another draw": second,
    "Truth": truth,
}
figure, panels = plt.subplots(2, 3, figsize=(7.6, 5.2), layout="constrained")
for axes, (title, image) in zip(panels.flat, images.items(), strict=True):
    if image.ndim == 2:
        figure.colorbar(axes.imshow(image, "magma", vmin=0), shrink=0.8)
    else:
        axes.imshow(image.round().clip(0, 255).astype(np.uint8))
    axes.set_title(title)
    axes.axis("off")
figure.savefig(PICTURE, dpi=90)
