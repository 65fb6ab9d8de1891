"""Hashes ids. The hash is part of the stored format and must not change."""

from collections.abc import Iterable

import numpy as np
from xxhash import xxh3_64_intdigest


def hash_ids(ids: Iterable[str]) -> np.ndarray:
    """Return the 64-bit XXH3 hash of each id's UTF-8 encoding, as a uint64 array."""
    return np.fromiter(map(xxh3_64_intdigest, map(str.encode, ids)), np.uint64)
