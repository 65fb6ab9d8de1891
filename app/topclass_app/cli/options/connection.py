"""Declares the timeout and security options with which commands open collections."""

import functools
import math
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from topclass.errors import NotFoundError
from topclass_app.cli.options.common import Callback
from topclass_app.cli.options.security import add_security_options

if TYPE_CHECKING:
    from topclass_app.collection.protocol import Collection
    from topclass_streams import Security

_timeout_option = click.option(
    "--timeout",
    "timeout_s",
    type=click.FloatRange(0, 3600, min_open=True),
    default=30,
    show_default=True,
    metavar="SECONDS",
    help="The timeout of each request to Kafka and its workers.",
)


@dataclass(frozen=True)
class Connector:
    """Opens collections with the command's Kafka options, which a directory ignores."""

    security: Security | None
    timeout_s: float

    def open_collection(self, location: str, **options: Any) -> AbstractAsyncContextManager[Collection]:
        """Return a context manager for the collection. `options` go to `factory.open_collection`."""
        from topclass_app.collection.factory import open_collection

        return open_collection(location, security=self.security, timeout_s=self.timeout_s, **options)

    async def find_status(self, location: str) -> dict[str, Any] | None:
        """Return the status of the collection at `location`, or None if it does not exist."""
        try:
            async with self.open_collection(location) as collection:
                return await collection.status()
        except NotFoundError:
            return None


def add_connection_options(callback: Callback) -> Callback:
    """Add --timeout and the security options to `callback`, which receives them as `connector`."""

    @functools.wraps(callback)
    def call_with_connector(*, security: Security | None, timeout_s: float, **parameters: Any) -> Any:
        if math.isnan(timeout_s):
            raise click.BadParameter("give a number of seconds", param_hint="--timeout")
        return callback(connector=Connector(security, timeout_s), **parameters)

    return _timeout_option(add_security_options(call_with_connector))
