import pytest


@pytest.fixture(scope="module", params=["directory", "kafka"])
def make_location(request, tmp_path_factory):
    """Return a function that makes a new location. Its keyword arguments are a Kafka one's settings."""
    if request.param == "directory":
        return lambda **_: str(tmp_path_factory.mktemp("collection"))
    return request.getfixturevalue("start_collection")
