import pytest
from support.samples import make_clusters

import topclass


@pytest.fixture(scope="session")
def vectors():
    return make_clusters(12_000, 24)


@pytest.fixture(scope="session")
def populated_index(tmp_path_factory, vectors):
    """Return a function from a metric to a shared index of `vectors`. Tests must not modify the index."""
    indexes = {}

    def get_index(metric="l2"):
        if (name := str(metric)) not in indexes:
            indexes[name] = topclass.open(tmp_path_factory.mktemp("populated"), metric)
            attributes = [{"site": "abc"[row % 3], "row": row} for row in range(len(vectors))]
            indexes[name].add(range(len(vectors)), vectors, attributes)
        return indexes[name]

    yield get_index
    for index in indexes.values():
        index.close()


@pytest.fixture
def index(tmp_path):
    with topclass.open(tmp_path / "index") as empty_index:
        yield empty_index
