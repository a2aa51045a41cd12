"""Holds the machine code of the CUDA kernels to a budget, and estimates their steps from it."""
