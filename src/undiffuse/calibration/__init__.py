"""Fitting a few-call solver to one denoiser, from its own finely solved trajectories."""
