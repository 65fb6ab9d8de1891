"""Classify aiokafka's errors, and export those that the other packages handle."""

import logging
import ssl
from collections.abc import Iterator
from contextlib import contextmanager

from aiokafka import errors

CorruptRecordError = errors.CorruptRecordException
OffsetOutOfRangeError = errors.OffsetOutOfRangeError
UnknownTopicError = errors.UnknownTopicOrPartitionError

KAFKA_ERRORS = (errors.KafkaError, OSError, TimeoutError)
CONNECTION_ERRORS = (errors.KafkaConnectionError, errors.NodeNotReadyError, OSError)
LOGIN_ERRORS = (
    errors.SaslAuthenticationFailed,
    errors.UnsupportedSaslMechanismError,
    errors.IllegalSaslStateError,
    ssl.SSLCertVerificationError,
)
PERMANENT_ERRORS = (
    *LOGIN_ERRORS,
    errors.InvalidRequiredAcksError,
    errors.InvalidTimestampError,
    errors.InvalidTopicError,
    errors.PolicyViolationError,
    errors.RecordListTooLargeError,
    errors.UnsupportedForMessageFormatError,
    errors.UnsupportedVersionError,
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.ClusterAuthorizationFailedError,
    errors.TransactionalIdAuthorizationFailed,
    errors.IncompatibleBrokerVersion,
    errors.MessageSizeTooLargeError,
    errors.InvalidSessionTimeoutError,
    errors.InvalidTransactionTimeout,
)

# aiokafka logs every failed attempt, whereas topclass reports only the outcome of its retries.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())


class LogTruncatedError(errors.OffsetOutOfRangeError):
    """The partition no longer has the records that were read from `offset` on, and may have others there."""

    def __init__(self, offset: int) -> None:
        super().__init__(f"the partition was truncated at offset {offset}")
        self.offset = offset


def raise_for_error_code(error_code: int, resource: object = None) -> None:
    """Raise aiokafka's exception for a nonzero Kafka error code, with `resource` as its message."""
    if error_code:
        raise errors.for_code(error_code)(resource)


@contextmanager
def suppress_aiokafka_leak_reports() -> Iterator[None]:
    """Within the block, drop asyncio's reports of futures and connections that aiokafka abandons.

    aiokafka abandons them whenever a broker disconnects, and each report would print a traceback.
    """

    def should_log(record: logging.LogRecord) -> bool:
        error = record.exc_info and record.exc_info[1]
        return not (
            isinstance(error, errors.KafkaError) or str(record.msg).startswith("Unclosed AIOKafkaConn")
        )

    asyncio_logger = logging.getLogger("asyncio")
    asyncio_logger.addFilter(should_log)
    try:
        yield
    finally:
        asyncio_logger.removeFilter(should_log)
