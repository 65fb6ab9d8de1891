"""Numba compilation: the decorators, the cache key, and array helpers for compiled functions."""
