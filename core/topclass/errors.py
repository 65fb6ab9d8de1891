"""Defines the errors that a user can cause. Each message names the cause and the remedy."""

from pathlib import Path


class TopclassError(Exception):
    """The base class of all topclass errors. `code` identifies it in Kafka replies and HTTP responses."""

    code = "error"


class InputError(TopclassError, ValueError):
    """An id, vector, attribute, option or file is invalid."""

    code = "bad_input"


class LimitError(InputError):
    """The input exceeds a limit in `topclass.limits`."""

    code = "too_large"


class ModelError(InputError):
    """A model is malformed, cannot be scored exactly, or is incompatible with the collection."""

    code = "bad_model"


class ConflictError(InputError):
    """A name is already in use."""

    code = "conflict"


class AuditRequiredError(InputError):
    """A concept lacks the finished audit that a precision guarantee needs."""

    code = "audit_required"


class NotFoundError(TopclassError, KeyError):
    """An id, model or collection does not exist."""

    code = "not_found"

    def __str__(self) -> str:
        # KeyError would show the message in quotes.
        return str(self.args[0])


class StoreError(TopclassError):
    """A store is closed, locked, damaged, in a newer format, or out of disk space."""

    code = "store"


class CorruptionError(StoreError):
    """A store's files are corrupt, or lack data that was acknowledged. `path` is in that store."""

    path: Path | None = None
