"""Model rows as a cascade: a chain draws each cell's state, and a diffusion places the numbers."""
