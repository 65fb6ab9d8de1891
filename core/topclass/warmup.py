"""Compile or load every compiled function ahead of the first request."""

import tempfile

import numpy as np

from topclass.index import open
from topclass.models.kernels import Kernel
from topclass.models.model import Model
from topclass.multi_shard import search_top_k
from topclass.query.options import STRATEGIES, Query


def warm_up() -> None:
    """Run each kind of query on a temporary index, so that no later request waits for Numba."""
    vectors = np.random.default_rng(0).random((6000, 4), np.float32)
    model = Model(Kernel("rbf"), vectors[:100], [1.0] + [-0.01] * 99)
    with tempfile.TemporaryDirectory() as directory, open(directory) as index:
        index.add(range(len(vectors)), vectors)
        for strategy in STRATEGIES:
            search_top_k([index.store], model, Query(strategy=strategy))
        for kernel in (Kernel("linear"), Kernel("laplacian"), Kernel("rbf", 100.0)):
            index.top_k(model.replace(kernel=kernel))
        index.top_k(model.replace(support_vectors=model.support_vectors / 3))  # these need float64
