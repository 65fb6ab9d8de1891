"""Exact reranking of candidates from their stored vectors."""
