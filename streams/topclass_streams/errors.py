"""Define the errors of a Kafka collection, and serialize any topclass error so that it keeps its class."""

from topclass.errors import TopclassError

_MAX_MESSAGE_LENGTH = 2_000  # A message may quote its input, and must still fit in a reply.


class BrokerError(TopclassError):
    """Kafka is unreachable, refuses this client, or has a configuration that would lose data."""

    code = "broker"


class UnavailableError(TopclassError):
    """No worker, or not every shard, answered before the timeout. The same request may succeed later."""

    code = "unavailable"


def serialize_error(error: TopclassError) -> dict[str, str]:
    return {"code": error.code, "message": str(error)[:_MAX_MESSAGE_LENGTH]}


def deserialize_error(payload: dict[str, str]) -> TopclassError:
    """Return an instance of the most general error class whose code is `payload["code"]`."""
    error_classes = [TopclassError]
    for error_class in error_classes:
        if error_class.code == payload["code"]:
            return error_class(payload["message"])
        error_classes.extend(error_class.__subclasses__())
    return TopclassError(payload["message"])
