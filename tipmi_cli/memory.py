"""Running out of memory, which each library reports in its own way, as one failure with advice."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

from tipmi_cli.errors import Failure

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
