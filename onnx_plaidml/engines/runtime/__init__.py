"""Runs and tunes modules through a Driver, for the engines that generate kernels."""
