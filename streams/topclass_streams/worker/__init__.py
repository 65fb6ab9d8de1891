"""The worker relays descriptors, replicates its assigned shards and answers requests."""
