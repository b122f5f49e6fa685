"""Failures that the command line reports as one message, without a traceback."""

import errno
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice


class UserError(Exception):
    """A mistake in a file or an option. The message names it and the remedy; the exit status is 2."""


class Failure(Exception):
    """An expected failure that is not the user's mistake, such as a diverged run; the exit status is 1."""


def some(items: Iterable[object], limit: int = 5) -> str:
    """The first few items for a message, with an ellipsis if there are more."""
    first = [str(item) for item in islice(items, limit + 1)]
    return ", ".join(first[:limit]) + (", ..." if len(first) > limit else "")


# torch raises a plain RuntimeError for most of these, so only the words tell.
ON_GPU = re.compile(r"(CUDA|HIP)( error:)? out of memory|_STATUS_ALLOC_FAILED")
ON_CPU = re.compile(r"DefaultCPUAllocator: (can't allocate|not enough) memory|std::bad_alloc|Cannot allocate memory")


def exhausted_device(error: BaseException) -> str | None:
    """`cuda` or `cpu` if `error` says that its memory ran out."""
    if isinstance(error, RuntimeError) and ON_GPU.search(str(error)):
        return "cuda"
    refused = isinstance(error, OSError) and error.errno == errno.ENOMEM
    if refused or isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and ON_CPU.search(str(error))):
        return "cpu"
    return None


@contextmanager
def memory_advice(less: str = "Use fewer rows, smaller images or a smaller model") -> Iterator[None]:
    """Also a decorator. `less` says how the block could need less memory; the innermost block's advice is given."""
    try:
        yield
    except Exception as error:
        match exhausted_device(error):
            case "cuda":
                raise Failure(f"The GPU ran out of memory. {less}, free the GPU, or pass --device cpu.") from error
            case "cpu":
                more = "run with more memory (on Slurm, --mem or a study's `memory:`)"
                raise Failure(f"The machine ran out of memory. {less}, or {more}.") from error
        raise


@contextmanager
def explained() -> Iterator[None]:
    """Turn the system's refusals into the two errors above."""
    try:
        with memory_advice():
            yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise Failure(
                "The disk is full or over quota. Finished artifacts are whole: free space and rerun."
            ) from error
        if error.filename is None:
            raise
        raise UserError(f"{error.filename}: {error.strerror}.") from error
