"""Threads for decoding and hashing, sized to the job's CPUs."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor


def cpu_count() -> int:
    """The CPUs this job may use. Not every cluster binds a job to those that it reserved."""
    bound = os.process_cpu_count() or 1
    reserved = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE")
    return min(bound, int(reserved)) if reserved else bound


def limit_library_threads() -> None:
    """torch, BLAS, Arrow and the tokenizers size their pools by the binding alone, when they are imported."""
    if cpu_count() < (os.process_cpu_count() or 1):
        for name in ("OMP_NUM_THREADS", "RAYON_NUM_THREADS"):
            os.environ.setdefault(name, str(cpu_count()))


def in_threads[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None
) -> Iterator[Result]:
    """`map` in order, with at most two results per worker held at a time."""
    workers = workers or cpu_count()
    with ThreadPoolExecutor(workers) as pool:
        yield from pool.map(work, items, buffersize=2 * workers)
