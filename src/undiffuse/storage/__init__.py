"""Model folders, and checkpoints in diffusers' format."""
