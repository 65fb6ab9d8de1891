"""Implements operations on a `Collection`, independently of the terminal and of HTTP."""
