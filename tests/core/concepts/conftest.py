"""Provides an index of ten overlapping classes, in which a row's class is its id modulo 10."""

from uuid import uuid4

import numpy as np
import pytest

import topclass

ROW_COUNT = 3_000


@pytest.fixture(scope="module")
def vectors():
    noise = np.random.default_rng(0).normal(size=(ROW_COUNT, 24))
    return (noise + 4.5 * np.eye(24)[np.arange(ROW_COUNT) % 10]).astype(np.float32)


@pytest.fixture(scope="module")
def index(tmp_path_factory, vectors):
    with topclass.open(tmp_path_factory.mktemp("concepts")) as index:
        index.add(range(ROW_COUNT), vectors, [{"third": row // 1_000} for row in range(ROW_COUNT)])
        yield index


@pytest.fixture
def concept(index):
    return index.open_concept(uuid4().hex)
