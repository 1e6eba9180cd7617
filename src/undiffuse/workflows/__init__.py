"""Whole jobs, from the user's data to a model."""
