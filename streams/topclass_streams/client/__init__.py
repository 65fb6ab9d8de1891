"""The client writes descriptors and sends requests. Importing it loads neither Faust nor Numba."""
