"""Send requests to the queries topic, and match the records of the replies topic to them by key."""

import asyncio
import contextlib
import itertools
import secrets
import time
from typing import NamedTuple

import msgspec

from topclass.errors import NotFoundError
from topclass.models.model import Model
from topclass_streams import limits
from topclass_streams.background import cancel_tasks
from topclass_streams.errors import UnavailableError, deserialize_error
from topclass_streams.kafka import admin
from topclass_streams.kafka.address import CollectionAddress
from topclass_streams.kafka.batch_producer import BatchProducer
from topclass_streams.kafka.connection import Connection
from topclass_streams.kafka.errors import KAFKA_ERRORS
from topclass_streams.kafka.partition_reader import PartitionReader
from topclass_streams.kafka.retry import run_with_retries
from topclass_streams.messages.reply import ReplyAssembler
from topclass_streams.messages.serialization import Payload, decode_message, encode_message
from topclass_streams.metadata.blob_store import write_blob

# The client waits this long past the deadline for the worker's error, which is more specific than its own.
_GRACE_PERIOD_S = 1.0
_DIAGNOSIS_TIMEOUT_S = 0.5
_FIRST_RESEND_DELAY_S = 2.0
_ENVELOPE_HEADROOM_BYTES = 2**15


class _PendingRequest(NamedTuple):
    assembler: ReplyAssembler
    reply: asyncio.Future[Payload]


class RequestClient:
    def __init__(self, address: CollectionAddress, worker_group_id: str) -> None:
        self._address = address
        self._worker_group_id = worker_group_id
        self._producer = BatchProducer(address)
        self._reply_reader = PartitionReader(address, "replies")
        self._reply_task: asyncio.Task[None] | None = None
        self._start_lock = asyncio.Lock()
        self._pending_requests: dict[bytes, _PendingRequest] = {}
        self._uploaded_digests: set[str] = set()
        self._partition_count = 1
        self._partition_counter = itertools.count(secrets.randbelow(limits.MAX_SHARDS))
        self._last_reply_at = 0.0

    async def close(self) -> None:
        await cancel_tasks(self._reply_task)
        await self._reply_reader.close()
        await self._producer.close()

    async def send_request(
        self, operation: Payload, envelope: Payload, timeout_s: float, model: Model | None = None
    ) -> Payload:
        """Return the reply, or raise the error in it. A large model or operation is uploaded as a blob."""
        deadline = time.monotonic() + timeout_s
        if self._reply_task is None:
            await run_with_retries(self._start_reply_task, f"reach {self._address}", timeout_s)
        was_uploaded = False
        request = operation
        inline_model_bytes = 0
        if model is not None and len(model.packed) > limits.CHUNK_BYTES:
            was_uploaded = model.digest in self._uploaded_digests
            if not was_uploaded:
                self._uploaded_digests.add(await self._upload_blob(model.packed, timeout_s))
            request = operation | {"model": model.digest}
        elif model is not None:
            request = operation | {"model": msgspec.Raw(model.packed)}
            inline_model_bytes = len(model.packed)
        if (
            len(encode_message(operation)) + inline_model_bytes
            > limits.MAX_SENT_BYTES - _ENVELOPE_HEADROOM_BYTES
        ):
            request = {"body": await self._upload_blob(encode_message(request), timeout_s)}
        reply = await self._send_until_answered(request | envelope, deadline, timeout_s)
        if "error" not in reply:
            return reply
        if model is not None and was_uploaded and reply["error"]["code"] == NotFoundError.code:
            self._uploaded_digests.discard(model.digest)  # The blob has expired.
            return await self.send_request(operation, envelope, timeout_s, model)
        raise deserialize_error(reply["error"])

    async def _start_reply_task(self) -> None:
        async with self._start_lock:
            if self._reply_task is None:
                reader = self._reply_reader
                self._partition_count = await reader.connection.fetch_partition_count("queries")
                reader.partition = secrets.randbelow(await reader.connection.fetch_partition_count("replies"))
                await reader.seek()
                self._reply_task = asyncio.create_task(self._consume_replies())

    async def _consume_replies(self) -> None:
        async for record in self._reply_reader.consume_records():
            if pending := self._pending_requests.get(record.key):
                self._last_reply_at = time.monotonic()
                reply = pending.assembler.add_message(decode_message(record.value, Payload, "the reply"))
                if reply is not None and not pending.reply.done():
                    pending.reply.set_result(reply)

    async def _upload_blob(self, contents: bytes, timeout_s: float) -> str:
        return await run_with_retries(
            lambda: write_blob(self._producer, "models", contents), "send a model", timeout_s
        )

    async def _send_until_answered(self, request: Payload, deadline: float, timeout_s: float) -> Payload:
        """While no reply of any request arrives, resend to the next partition, in case a worker is dead."""
        assert self._reply_task is not None
        key = secrets.token_hex(12).encode()
        reply = asyncio.get_running_loop().create_future()
        self._pending_requests[key] = _PendingRequest(ReplyAssembler(), reply)
        request = request | {
            "id": key.decode(),
            "parts": True,
            "reply_partition": self._reply_reader.partition,
        }
        partition = next(self._partition_counter)
        resend_delay_s = min(_FIRST_RESEND_DELAY_S, timeout_s / 5)
        checked_at = None
        try:
            while (remaining_s := deadline - (now := time.monotonic())) > -_GRACE_PERIOD_S:
                if checked_at is None or (self._last_reply_at < checked_at and remaining_s > 0):
                    attempt = {"timeout_s": max(remaining_s, 1e-3), "resent": checked_at is not None}
                    partition = (partition + 1) % self._partition_count
                    message = encode_message(request | attempt)
                    await self._send_message(key, message, partition, remaining_s + _GRACE_PERIOD_S)
                checked_at = now
                await asyncio.wait(
                    [reply, self._reply_task],
                    timeout=min(resend_delay_s, remaining_s + _GRACE_PERIOD_S),
                    return_when=asyncio.FIRST_COMPLETED,
                )
                if reply.done():
                    return reply.result()
                if self._reply_task.done():
                    self._reply_task.result()
                resend_delay_s = min(1.5 * resend_delay_s, max(timeout_s / 5, _GRACE_PERIOD_S))
        finally:
            del self._pending_requests[key]
        raise UnavailableError(f"no worker answered within {timeout_s:g} s; {await self._suggest_remedy()}")

    async def _suggest_remedy(self) -> str:
        async with Connection(self._address) as connection:
            with contextlib.suppress(*KAFKA_ERRORS):
                async with asyncio.timeout(_DIAGNOSIS_TIMEOUT_S):
                    if not await admin.fetch_group_members(connection, self._worker_group_id):
                        return f"start one with `topclass worker {self._address} --data DIR`"
        return "the workers are busy, or a worker or a broker has failed; retry, or see `topclass status`"

    async def _send_message(self, key: bytes, message: bytes, partition: int, timeout_s: float) -> None:
        await run_with_retries(
            lambda: self._producer.send_messages("queries", key, [message], partition),
            "send a request",
            timeout_s,
        )
