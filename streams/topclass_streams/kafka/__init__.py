"""This package wraps aiokafka: connections, administration, and reading and writing record batches."""
