"""Runs a benchmark's work in several processes, which wait for each other before they time anything."""

import multiprocessing
from collections.abc import Callable
from multiprocessing.synchronize import Barrier

FORK = multiprocessing.get_context("fork")


def run_workers(work: Callable[..., None], arguments: tuple[object, ...], barrier: Barrier) -> None:
    """Calls `work(*arguments)` in one process for each party of `barrier`, and waits for them all."""
    processes = [FORK.Process(target=work, args=arguments) for _ in range(barrier.parties)]
    for process in processes:
        process.start()
    while running := [process for process in processes if process.is_alive()]:
        running[0].join(1)
        # The others would wait forever for a worker that has failed.
        if any(process.exitcode for process in processes):
            barrier.abort()
