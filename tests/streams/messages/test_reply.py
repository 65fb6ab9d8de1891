"""Test chunked replies."""

import json

import msgspec
import pytest

from topclass import LimitError
from topclass_streams import limits
from topclass_streams.messages.reply import ReplyAssembler, encode_reply


@pytest.mark.parametrize("binary", [False, True])
def test_reply_assembler_keeps_chunks_of_repeated_replies_apart(binary):
    replies = [{"id": "q", "results": [{"id": f"{c * 200}{n}"} for n in range(10_000)]} for c in "ab"]
    first, second = (encode_reply(reply, binary=binary, allow_chunks=True) for reply in replies)
    assert max(map(len, first)) <= limits.MAX_SENT_BYTES
    assembler = ReplyAssembler()
    decode = msgspec.msgpack.decode if binary else json.loads
    joined = [assembler.add_message(decode(chunk)) for chunk in first[:-1] + second[::-1]]
    assert not any(joined[:-1])
    assert joined[-1]["results"] == replies[1]["results"]
    with pytest.raises(LimitError, match='"parts": true'):
        encode_reply(replies[0], binary=binary, allow_chunks=False)
