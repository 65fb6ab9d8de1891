"""Test request parsing."""

from hypothesis import given
from support.kafka_messages import (
    draw_message,
    seeded_fuzzing,
)

from topclass import InputError
from topclass_streams.errors import serialize_error
from topclass_streams.messages.reply import encode_reply
from topclass_streams.messages.request import parse_envelope, parse_operation, recover_request_id
from topclass_streams.metadata.model_registry import decode_model


@seeded_fuzzing
@given(draw_message())
def test_any_request_parses_or_raises_a_serializable_error(message):
    for parse in (parse_envelope, parse_operation, decode_model):
        try:
            parse(message)
        except InputError as error:
            reply = {"id": recover_request_id(message, None), "error": serialize_error(error)}
            assert len(encode_reply(reply, binary=False, allow_chunks=False)) == 1
