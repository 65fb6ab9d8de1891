"""Defines query options, attribute filters and results, which all interfaces share."""
