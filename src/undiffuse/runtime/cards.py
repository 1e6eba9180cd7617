"""The nominal speed and the memory of a CUDA card, from its properties alone."""

import torch

# The peak TFLOP/s of one multiprocessor, in float32 and in dense 16-bit matrix products, from each
# compute capability on. Each is NVIDIA's figure for the card named, over its multiprocessors.
PEAKS = {
    (0, 0): (0.17, 0.0),  # P100, which has no tensor cores.
    (7, 0): (0.2, 1.6),  # V100 and T4.
    (8, 0): (0.18, 2.9),  # A100.
    (8, 6): (0.43, 0.87),  # RTX 3090.
    (8, 9): (0.65, 1.3),  # RTX 4090.
    (9, 0): (0.51, 7.5),  # H100 and H200.
    (10, 0): (0.51, 15.0),  # B200.
    (11, 0): (0.62, 1.2),  # RTX 5090, which also stands for any later card.
}
# The shares of those peaks that training reaches. The first is hand-set. The second is that of
# `unet-large` on an H200, uncompiled, which is the lowest in docs/benchmarks.md.
UTILISATION = 0.25, 0.14


def card_speed(device: torch.device, precision: torch.dtype) -> float:
    """Return the operations a second at which a card is expected to train a large network."""
    card = torch.cuda.get_device_properties(device)
    capability = card.major, card.minor
    peaks = PEAKS[max(first for first in PEAKS if first <= capability)]
    plain, tensor = (peak * share for peak, share in zip(peaks, UTILISATION, strict=True))
    native = precision == torch.float16 or (precision == torch.bfloat16 and capability >= (8, 0))
    return 1e12 * card.multi_processor_count * (max(plain, tensor) if native else plain)


def card_memory(device: torch.device) -> int:
    """Return all of a card's memory in bytes, which unlike its free memory is always the same."""
    return torch.cuda.get_device_properties(device).total_memory
