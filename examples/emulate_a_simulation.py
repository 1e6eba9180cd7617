"""Learn periodic random fields given their correlation length, and check a length in between."""

import numpy as np
from scipy.ndimage import gaussian_filter

import undiffuse

rng = np.random.default_rng(0)


def simulate(length):
    field = gaussian_filter(rng.normal(size=(16, 16)), length, mode="wrap")
    return field / field.std()


lengths = rng.uniform(0.5, 2.5, 4000)
fields = np.stack([simulate(length) for length in lengths])
model = undiffuse.train(fields, condition=lengths, periodic=True, minutes=1)

emulated = model.sample(100, condition=1.0)
simulated = np.stack([simulate(1.0) for _ in range(100)])
for name, each in {"emulated": emulated, "simulated": simulated}.items():
    print(f"Roughness, {name}: {np.diff(each).std():.3f}")
