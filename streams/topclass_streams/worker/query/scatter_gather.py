"""Scatter a task to the owners of its shards, and gather results that cover each shard exactly once."""

import asyncio
import contextlib
import time
from collections import defaultdict

import msgspec

from topclass_streams import limits
from topclass_streams.errors import deserialize_error
from topclass_streams.messages.assignment import Assignment
from topclass_streams.messages.request import Operation
from topclass_streams.messages.serialization import Payload
from topclass_streams.messages.task import PartialResult, Task
from topclass_streams.worker.context import WorkerContext
from topclass_streams.worker.query.shard_executor import ShardExecutor
from topclass_streams.worker.query.task_transport import TaskTransport
from topclass_streams.worker.shard_manager import ShardManager

_FIRST_RESEND_DELAY_S = 0.5
# After a rebalance the new owners may not be listening yet, so the resends start at this delay.
_REBALANCE_RESEND_DELAY_S = 0.1
_MAX_RESEND_DELAY_S = 4.0


class ScatterGather:
    def __init__(self, context: WorkerContext, shard_manager: ShardManager, executor: ShardExecutor) -> None:
        self.transport = TaskTransport(context, shard_manager, self._on_message)
        self._context = context
        self._shard_manager = shard_manager
        self._executor = executor
        self._result_queues: dict[str, asyncio.Queue[PartialResult | Assignment]] = {}
        self._executions: dict[str, asyncio.Task[None]] = {}
        shard_manager.assignment_listeners.append(self._on_assignment)

    async def gather_results(self, task: Task, operation: Operation) -> tuple[list[Payload], list[int]]:
        """Return the partial results' payloads, and the shards that had not answered by the deadline."""
        payloads = []
        missing_shards = set(task.shards)
        resend_delay_s = _FIRST_RESEND_DELAY_S
        queue = asyncio.Queue[PartialResult | Assignment]()
        self._result_queues[task.id] = queue
        try:
            while missing_shards and (remaining_s := task.deadline - time.time()) > 0:
                self._scatter_task(task, operation, missing_shards)
                timeout_s = min(resend_delay_s, remaining_s)
                resend_delay_s = min(2 * resend_delay_s, _MAX_RESEND_DELAY_S)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(timeout_s):
                        while missing_shards:
                            result = await queue.get()
                            if isinstance(result, Assignment):
                                resend_delay_s = _REBALANCE_RESEND_DELAY_S
                                break
                            if result.error:
                                raise deserialize_error(result.error)
                            # Any other result is a duplicate, or comes from a previous owner.
                            if missing_shards.issuperset(result.shards):
                                missing_shards.difference_update(result.shards)
                                payloads.append(result.payload)
        finally:
            del self._result_queues[task.id]
            if execution := self._executions.get(task.id):
                execution.cancel()
        return payloads, sorted(missing_shards)

    def _scatter_task(self, task: Task, operation: Operation, shard_ids: set[int]) -> None:
        shards_by_owner = defaultdict(list)
        for shard_id, owner in enumerate(self._shard_manager.owners):
            if shard_id in shard_ids:
                shards_by_owner[owner].append(shard_id)
        for owner, shards in shards_by_owner.items():
            subtask = msgspec.structs.replace(task, shards=shards)
            if owner == self._context.worker_name:
                self._start_execution(subtask, operation)
            else:
                self._context.background.start_task(self.transport.send_message(owner, subtask))

    def _on_assignment(self, assignment: Assignment) -> None:
        for queue in self._result_queues.values():
            queue.put_nowait(assignment)

    def _on_message(self, message: Task | PartialResult) -> None:
        if isinstance(message, Task):
            if time.time() < message.deadline and len(self._executions) < limits.MAX_OPEN_TASKS:
                self._start_execution(message, None)
        elif queue := self._result_queues.get(message.task_id):
            queue.put_nowait(message)

    def _start_execution(self, task: Task, operation: Operation | None) -> None:
        if task.id not in self._executions:
            execution = self._context.background.start_task(self._execute_and_respond(task, operation))
            self._executions[task.id] = execution
            execution.add_done_callback(lambda _: self._executions.pop(task.id))

    async def _execute_and_respond(self, task: Task, operation: Operation | None) -> None:
        if (result := await self._executor.execute_task(task, operation)) is None:
            return
        if task.sender == self._context.worker_name:
            self._on_message(result)
        else:
            await self.transport.send_message(task.sender, result)
