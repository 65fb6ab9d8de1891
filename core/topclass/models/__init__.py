"""Defines distances, kernels and `Model`. Numba is imported only when values are first computed."""
