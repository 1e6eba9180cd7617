"""Rows as one diffusion of numbers and one-hot categories: format 1, and few-step objectives."""
