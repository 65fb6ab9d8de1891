"""Runs per-image work on one thread for each core.

Decoding, the FFT and ONNX Runtime release the GIL. Unlike processes, threads share the weights, need no main
guard in the caller's script and leave no orphans after Ctrl-C.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import batched


def get_core_count() -> int:
    """Return the number of cores that this process may use."""
    return os.process_cpu_count() or 1


def map_in_batches[T, R](
    function: Callable[[T], R], items: Iterable[T], batch_size: int
) -> Iterator[tuple[R, ...]]:
    """Yield `function` of each item, in order. The next batch is computed while the caller uses one."""
    pool = ThreadPoolExecutor(get_core_count(), thread_name_prefix="topclass-describe")
    try:
        yield from batched(pool.map(function, items, buffersize=batch_size), batch_size, strict=False)
    finally:
        pool.shutdown(cancel_futures=True)
