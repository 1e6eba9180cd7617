"""Rows as a cascade: a chain draws the state of each cell, and a diffusion places the numbers."""
