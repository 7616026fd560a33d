"""Byte columns, memory operations and JSON writers for numba kernels."""
