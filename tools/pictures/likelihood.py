"""Draw docs/pictures/likelihood.png: the scores of unseen digits, and of three altered copies."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

import undiffuse

PICTURE = Path(__file__).parents[2] / "docs" / "pictures" / "likelihood.png"

rng = np.random.default_rng(0)
digits = rng.permutation(load_digits().images.astype(np.uint8))
unseen, training = digits[:100], digits[100:]
model = undiffuse.train(training, objective="elbo", iterations=800, width=32, batch_size=64)
sets = {
    "Unseen digits": unseen,
    "Turned on their side": np.rot90(unseen, axes=(1, 2)),
    "Pixels shuffled": rng.permuted(unseen.reshape(-1, 64), axis=1).reshape(-1, 8, 8),
    "Bottom half erased": unseen * (np.arange(8) < 4)[:, None],
}
figure, axes = plt.subplots(len(sets), 2, figsize=(8, 3.6), width_ratios=(2, 5), sharex="col")
for (examples, scores), (name, images) in zip(axes, sets.items(), strict=True):
    examples.imshow(np.hstack(np.pad(images[:5], ((0, 0), (1, 1), (1, 1)))), cmap="gray_r")
    examples.set_title(name, fontsize=10, pad=2)
    examples.axis("off")
    scores.hist(model.likelihood(images, steps=64).bits_per_dim, np.geomspace(1, 16, 80))
    scores.set(xscale="log", yticks=[])
    scores.spines[["top", "left", "right"]].set_visible(False)
scores.set_xticks(ticks := 2 ** np.arange(5), ticks)
scores.set_xlabel("Bits per dimension (lower is more likely)")
for each in axes[:, 1]:
    each.minorticks_off()
figure.savefig(PICTURE, dpi=110, bbox_inches="tight")
