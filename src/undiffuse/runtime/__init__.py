"""Devices, precisions, processes, threads and progress reports. Nothing here knows diffusion."""
