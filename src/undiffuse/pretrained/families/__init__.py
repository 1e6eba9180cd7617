"""Families of latent checkpoints: one adapter for each class of diffusers pipeline."""
