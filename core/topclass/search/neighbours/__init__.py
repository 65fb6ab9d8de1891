"""Nearest-neighbour search around support vectors, and the strategy that is built on it."""
