"""Test URLs and credentials."""

import pytest

from topclass import InputError
from topclass_streams import Security
from topclass_streams.kafka.address import CollectionAddress


@pytest.mark.parametrize(
    "url",
    ["kafka://", "kafka://host:9092", "kafka://host:99999/a", "kafka://h/a/b", "kafka://h,/a", "http://h/a"],
)
def test_invalid_url_error_shows_the_expected_format(url):
    with pytest.raises(InputError, match="kafka://HOST:PORT/NAME"):
        CollectionAddress.parse(url)


def test_password_is_never_printed_and_enables_tls():
    with pytest.raises(InputError) as raised:
        CollectionAddress.parse("kafka://ann:hunter2@host/a")
    security = Security("ann", "hunter2")
    assert "hunter2" not in f"{raised.value} {CollectionAddress.parse('kafka://[::1],b:1/a', security)!r}"
    assert security.get_connection_options()["security_protocol"] == "SASL_SSL"
