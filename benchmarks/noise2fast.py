"""Noise2Fast, written from its paper, as a peer for denoising one image by itself.

Lequyer, Philip, Sharma, Hsu and Pelletier 2022, doi:10.1038/s42256-022-00547-8. The two colours of
a checkerboard are squeezed into two images of half the width or height, and four 3 x 3 convolutions
of 64 channels learn to map each to the other, by Adam and a binary cross-entropy. The result is the
mean of the network's last outputs for the whole noisy image.

The paper trains on whole images, for which two minutes of a CPU allow some tens of updates. So each
update here takes random crops, and the run ends with its time instead of by the paper's rule.
"""

import time

import numpy as np
import torch
from torch import Tensor, nn

WIDTH, CROP, BATCH, RATE = 64, 32, 4, 1e-3
OUTPUTS = 8  # Outputs to average, from the last fifth of the run. They are not timed.


def checkerboards(image: Tensor) -> Tensor:
    """Split an image into its even and odd pixels, each squeezed to the left: (2, H, W / 2)."""
    pairs = image[:, : image.shape[1] // 2 * 2].unflatten(1, (-1, 2)).clone()
    pairs[1::2] = pairs[1::2].flip(2)
    return pairs.movedim(2, 0)


def denoise(noisy: np.ndarray, seconds: float, seed: int = 0) -> tuple[np.ndarray, int]:
    """Return the denoised grey image, and the number of updates that fitted in `seconds`."""
    torch.manual_seed(seed)
    rng, low, span = np.random.default_rng(seed), float(noisy.min()), float(np.ptp(noisy))
    image = torch.from_numpy((noisy.astype(np.float32) - low) / span)
    across, down = checkerboards(image), checkerboards(image.T).mT
    pairs = [across, across.flip(0), down, down.flip(0)]
    layers = [nn.Conv2d(channels, WIDTH, 3, padding=1) for channels in (1, WIDTH, WIDTH, WIDTH)]
    network = nn.Sequential(*(part for layer in layers for part in (layer, nn.ReLU())))
    network = network.append(nn.Conv2d(WIDTH, 1, 1)).to(memory_format=torch.channels_last)
    optimiser = torch.optim.Adam(network.parameters(), RATE)

    def crop() -> Tensor:
        pair = pairs[rng.integers(4)]
        row, column = (rng.integers(side - CROP + 1) for side in pair.shape[1:])
        return pair[:, None, row : row + CROP, column : column + CROP]

    spent, updates, outputs = 0.0, 0, []
    for due in np.linspace(0.8, 1, OUTPUTS) * seconds:
        while spent < due:
            started = time.perf_counter()
            source, target = torch.stack([crop() for _ in range(BATCH)], 1)
            optimiser.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(network(source), target).backward()
            optimiser.step()
            spent, updates = spent + time.perf_counter() - started, updates + 1
        with torch.no_grad():
            outputs.append(network(image[None, None]).sigmoid()[0, 0].numpy())
    return low + span * np.mean(outputs, 0), updates
