"""Threads for decoding and hashing, sized to the job's CPUs."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor


def cpu_count() -> int:
    """The CPUs this job may use, which under Slurm are fewer than the node's."""
    return os.process_cpu_count() or 1


def in_threads[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None
) -> Iterator[Result]:
    """`map` in order, with at most two results per worker held at a time."""
    workers = workers or cpu_count()
    with ThreadPoolExecutor(workers) as pool:
        yield from pool.map(work, items, buffersize=2 * workers)
