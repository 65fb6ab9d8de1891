"""Implements the MI-File: the coarse quantizer, its inverted lists, and the rebuilds that retrain them."""
