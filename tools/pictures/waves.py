"""Draw docs/pictures/waves.png: sampled sine waves for three values of the condition."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import undiffuse

PICTURE = Path(__file__).parents[2] / "docs" / "pictures" / "waves.png"

rng = np.random.default_rng(0)
speed = rng.uniform(1, 3, (2000, 1))
waves = np.sin(speed * np.linspace(0, 6, 64) + rng.uniform(0, 6, (2000, 1)))
model = undiffuse.train(waves, channel_axis="none", condition=speed, minutes=1)

figure, panels = plt.subplots(1, 3, figsize=(9, 2.2), sharey=True, layout="constrained")
for seed, (axes, wanted) in enumerate(zip(panels, (1.2, 1.8, 2.5), strict=True)):
    axes.plot(model.sample(3, condition=[wanted], seed=seed).T)
    axes.set_title(f"condition=[{wanted}]", fontsize=10)
figure.savefig(PICTURE, dpi=100)
