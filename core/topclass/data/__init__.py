"""Defines row batches, id hashing and input validation, with no dependency on storage or search."""
