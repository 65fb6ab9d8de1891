"""Test the serialization of errors."""

import topclass
from topclass import InputError, LimitError
from topclass_streams import UnavailableError
from topclass_streams.errors import deserialize_error, serialize_error


def test_serialized_error_keeps_its_class():
    for error_class in (
        InputError,
        LimitError,
        topclass.ModelError,
        topclass.NotFoundError,
        UnavailableError,
    ):
        error = deserialize_error(serialize_error(error_class("why")))
        assert (type(error), str(error)) == (error_class, "why")
