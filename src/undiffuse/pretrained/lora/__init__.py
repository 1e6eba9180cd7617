"""Low-rank adaptation (LoRA) of published networks: Hu et al. 2021, arXiv:2106.09685."""
