"""Run asyncio tasks in the background without losing their exceptions."""

import asyncio
from collections.abc import Coroutine
from typing import Any


async def cancel_tasks(*tasks: asyncio.Future[Any] | None) -> None:
    """Cancel `tasks`, skipping None, and wait for them. Their exceptions are ignored."""
    running_tasks = {task for task in tasks if task is not None}
    for task in running_tasks:
        task.cancel()
    await asyncio.gather(*running_tasks, return_exceptions=True)


class BackgroundTasks:
    """A set of tasks. The future `failure`, which sets may share, receives the first exception."""

    def __init__(self, failure: asyncio.Future[None] | None = None) -> None:
        self.failure = failure or asyncio.get_running_loop().create_future()
        self.tasks: set[asyncio.Task[Any]] = set()

    def start_task(self, coroutine: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(coroutine)
        self.tasks.add(task)
        task.add_done_callback(self._on_task_done)
        return task

    async def close(self) -> None:
        await cancel_tasks(*self.tasks)

    def _on_task_done(self, task: asyncio.Task[Any]) -> None:
        self.tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and not self.failure.done():
            self.failure.set_exception(error)
