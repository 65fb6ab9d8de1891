"""Scanning inverted lists to estimate the scores of their rows."""
