"""This package validates descriptors, scores standing queries and writes the changelog."""
