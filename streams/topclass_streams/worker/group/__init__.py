"""This package keeps the worker in its consumer group, which assigns shards and delivers requests."""
