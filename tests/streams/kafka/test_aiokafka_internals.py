"""Tests the workarounds for aiokafka's faults."""

import asyncio

import pytest
from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.errors import ProducerFenced

from topclass_streams.kafka.aiokafka_internals import abort_producer, prepare_for_fatal_errors


@pytest.mark.asyncio
async def test_batch_that_fails_while_awaiting_retry_raises_only_to_its_writer():
    loop_errors = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: loop_errors.append(context))
    producer = AIOKafkaProducer(bootstrap_servers="127.0.0.1:1")  # It is never started.
    prepare_for_fatal_errors(producer)
    accumulator = producer._message_accumulator
    partition = TopicPartition("topic", 0)
    delivery = await accumulator.add_message(partition, b"key", b"value", timeout=1)
    accumulator.reenqueue(accumulator._pop_batch(partition))
    accumulator.fail_all(ProducerFenced())
    with pytest.raises(ProducerFenced):
        await delivery
    await abort_producer(producer)
    await asyncio.sleep(0)  # Runs the callbacks of the failed batch.
    assert loop_errors == []
