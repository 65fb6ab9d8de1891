"""Stores rows on disk: the index directory, RocksDB, row pages, the id table and the attribute index."""
