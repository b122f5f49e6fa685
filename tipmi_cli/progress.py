"""Messages and progress on standard error: bars on a terminal, a line now and then in a log."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from threading import Lock

LOG_EVERY_SECONDS = 30

_collected: ContextVar[list[str]] = ContextVar("warnings")
_following: ContextVar[float] = ContextVar("following", default=0)
_bar = Lock()


def is_lead() -> bool:
    """Whether this process speaks and writes; under torchrun only the first does."""
    return os.environ.get("RANK", "0") == "0" or "MASTER_PORT" not in os.environ


def say(message: str) -> None:
    if is_lead():
        print(message, file=sys.stderr, flush=True)


def warn(message: str, rows: str = "") -> None:
    """The artifact that is being built keeps `message`. `rows` names examples, so it is printed and never kept."""
    _collected.get([]).append(message)
    say(f"Warning: {message} {rows}".rstrip())


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    with _collected.set(found := list[str]()):
        yield found


def followed_by(trainings: float) -> AbstractContextManager[object]:
    """After a training in this block, the command has so many more of the same length to do."""
    return _following.set(_following.get() + trainings)


def following() -> float:
    return _following.get()


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def track[Item](items: Iterable[Item], label: str, total: int | None = None, later: float = 0) -> Iterator[Item]:
    """Yield `items`, showing how many are done, and of what `total` if it is known.

    The time left includes that of `later` such items, which the command has still to do after these.
    """
    if sys.stderr.isatty() and is_lead():
        from rich import console, markup, progress

        # Work inside a tracked piece of work has no bar of its own.
        hidden, whole = not _bar.acquire(blocking=False), total and total + later
        try:
            screen = console.Console(stderr=True)
            yield from progress.track(
                items, markup.escape(label), whole, console=screen, transient=True, disable=hidden
            )
        finally:
            if not hidden:
                _bar.release()
        return
    started = logged = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        now = time.monotonic()
        if now - logged > LOG_EVERY_SECONDS:
            logged = now
            left = (
                f" of {total:,}, about {duration((now - started) / done * (total - done + later))} left"
                if total
                else ""
            )
            say(f"{label}: {done:,}{left}")
