"""Retry Kafka operations with backoff, and report the final failure as a `BrokerError`."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from topclass_streams.errors import BrokerError
from topclass_streams.kafka.errors import CONNECTION_ERRORS, KAFKA_ERRORS, LOGIN_ERRORS, PERMANENT_ERRORS

logger = logging.getLogger(__name__)
_BASE_BACKOFF_S = 0.02
_MAX_BACKOFF_S = 1.0
_BACKOFF_RESET_S = 60  # An attempt that ran this long counts as a success, so the backoff restarts.
_FIRST_WARNING_ATTEMPT = 5
_ATTEMPTS_PER_WARNING = 60
_ADDRESS_REMEDY = "check that the broker is running at that address, and the SASL and TLS settings"
_CLUSTER_REMEDY = "check that the brokers respond, and that the topics have enough in-sync replicas"


async def run_with_retries[T](
    action: Callable[[], Awaitable[T]], description: str, timeout_s: float | None = None
) -> T:
    """Call `action` until it raises no Kafka error, and return its result.

    Args:
        action: The operation, which must be safe to repeat.
        description: A verb phrase for messages, such as "read the settings".
        timeout_s: The limit for all attempts together. None retries indefinitely, with periodic warnings.

    Raises:
        BrokerError: The error is permanent, or `timeout_s` has elapsed.
    """
    cause = "no response"
    remedy = _CLUSTER_REMEDY
    attempt_count = 0
    try:
        async with asyncio.timeout(timeout_s):
            while True:
                started_at = time.monotonic()
                try:
                    return await action()
                except LOGIN_ERRORS as error:
                    raise BrokerError(
                        f"could not log in to {description} ({error}); check the SASL and TLS settings"
                    ) from None
                except PERMANENT_ERRORS as error:
                    raise BrokerError(
                        f"Kafka denied the request to {description} ({error}); "
                        "check its ACLs, limits and version"
                    ) from None
                except KAFKA_ERRORS as error:
                    cause = str(error) or type(error).__name__
                    remedy = _ADDRESS_REMEDY if isinstance(error, CONNECTION_ERRORS) else _CLUSTER_REMEDY
                attempt_count = attempt_count + 1 if time.monotonic() - started_at < _BACKOFF_RESET_S else 1
                if timeout_s is None and attempt_count % _ATTEMPTS_PER_WARNING == _FIRST_WARNING_ATTEMPT:
                    logger.warning("cannot %s (%s); retrying", description, cause)
                await asyncio.sleep(min(_BASE_BACKOFF_S * attempt_count**2, _MAX_BACKOFF_S))
    except TimeoutError:
        raise BrokerError(f"could not {description} in {timeout_s:g} s ({cause}); {remedy}") from None
