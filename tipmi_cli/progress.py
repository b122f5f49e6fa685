"""Messages and progress on standard error: bars on a terminal, a line now and then in a log."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

LOG_EVERY_SECONDS = 30

_collected: ContextVar[list[str]] = ContextVar("warnings")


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


def track[Item](items: Iterable[Item], label: str, total: int | None = None) -> Iterator[Item]:
    """Yield `items`, showing how many are done, and of what `total` if it is known."""
    if sys.stderr.isatty() and is_lead():
        from rich import console, markup, progress

        yield from progress.track(
            items, markup.escape(label), total, console=console.Console(stderr=True), transient=True
        )
        return
    started = logged = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        now = time.monotonic()
        if now - logged > LOG_EVERY_SECONDS:
            logged = now
            left = f" of {total:,}, about {(now - started) / done * (total - done):.0f} s left" if total else ""
            say(f"{label}: {done:,}{left}")
