"""This package replicates changelog partitions into local indexes, for workers and backups."""
