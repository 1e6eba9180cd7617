"""Model rows as one diffusion of numbers and one-hot categories.

Models of format 1 and the few-step objectives use this encoding.
"""
