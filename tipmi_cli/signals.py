"""The signals by which a scheduler asks a job to stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

STOP_SIGNALS = ("SIGTERM", "SIGUSR1", "SIGUSR2")


@contextmanager
def handling_stops(handler: Callable[[int, object], None]) -> Iterator[dict]:
    """Yields the handlers that it stands in for, by signal. Only the main thread can have any."""
    in_main = threading.current_thread() is threading.main_thread()
    numbers = [getattr(signal, name) for name in STOP_SIGNALS if in_main and hasattr(signal, name)]
    earlier = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield earlier
    finally:
        for number, own in earlier.items():
            signal.signal(number, own)
