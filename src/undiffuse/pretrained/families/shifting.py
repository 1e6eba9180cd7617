"""Shifting levels up for larger images: Esser et al. 2024, arXiv:2403.03206, section 5.3.2."""

from undiffuse.pretrained.families.checkpoint import Checkpoint


def shift(checkpoint: Checkpoint, patches: int) -> float:
    """Return the mu of dynamic shifting, which multiplies sigma / alpha by exp(mu).

    It is linear in the count of patches, through the two points that the scheduler's config gives.
    """
    config = checkpoint.scheduler().config
    few, many = config.base_image_seq_len, config.max_image_seq_len
    share = (patches - few) / (many - few)
    return float(config.base_shift + share * (config.max_shift - config.base_shift))
