"""Holds one module per command or small family of commands. None imports another."""
