"""Readers, writers and the codec between the user's data and normalised tensors."""
