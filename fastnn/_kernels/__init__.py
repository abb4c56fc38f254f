"""The compiled kernels: one Cython source, built per instruction set and precision."""
