"""Choosing, cropping and augmenting a batch, which depends only on the seed and its number."""
