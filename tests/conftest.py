import pytest

pytest_plugins = ["support.kafka_fixtures"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Two processes share the tests. Those that may start a broker go to one, so they still take turns."""
    for item in items:
        kafka = {"streams", "cli", "collection"} & set(
            item.path.relative_to(item.config.rootpath).parts[:-1]
        ) or "broker" in item.fixturenames
        item.add_marker(pytest.mark.xdist_group("kafka" if kafka else "rest"))
