"""Writes results, notices and progress bars to stdout and stderr."""
