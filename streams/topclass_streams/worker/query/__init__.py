"""This package answers a request by scattering it to the shards' owners and merging their results."""
