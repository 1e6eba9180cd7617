"""Fitting a few-call solver to one denoiser, from its own finely solved trajectories.

`search` chooses the levels, `regress` fits the weights for them, and `Refinement` improves both.
The module `choice` picks the shortcuts that make its calls cheaper.
The procedure is this library's. Fitting a solver's coefficients to reference solutions is the idea
of Shaul et al. 2024, arXiv:2403.01329.
"""
