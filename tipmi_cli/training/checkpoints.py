"""Resume state: written now and then, and at once when the scheduler signals."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import torch

from tipmi_cli.artifacts.atomic import replacing
from tipmi_cli.errors import UserError
from tipmi_cli.progress import is_lead

DEFAULT_SECONDS = "60"
STOP_SIGNALS = ("SIGTERM", "SIGUSR1", "SIGUSR2")


class Checkpoint:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.seconds = float(os.environ.get("TIPMI_CHECKPOINT_SECONDS", DEFAULT_SECONDS))
        except ValueError:
            raise UserError("TIPMI_CHECKPOINT_SECONDS must be a number of seconds.") from None
        self._written = time.monotonic()
        self._signal: int | None = None

    def read(self) -> dict[str, Any] | None:
        return torch.load(self.path, map_location="cpu", weights_only=True) if self.path.is_file() else None

    def write(self, state: dict[str, Any]) -> None:
        if is_lead():
            # Through memory, because torch.save reports a full disk as an unnamed RuntimeError.
            torch.save(state, content := BytesIO())
            with replacing(self.path) as draft:
                draft.write_bytes(content.getbuffer())
        self._written = time.monotonic()

    @property
    def due(self) -> bool:
        return self._signal is not None or time.monotonic() - self._written >= self.seconds

    @contextmanager
    def holding_signals(self) -> Iterator[None]:
        """Hold a stop signal back until `release_signal`, so that the step in hand can be saved first."""
        in_main = threading.current_thread() is threading.main_thread()
        numbers = [getattr(signal, name) for name in STOP_SIGNALS if in_main and hasattr(signal, name)]
        self._handlers = {number: signal.signal(number, self._hold) for number in numbers}
        try:
            yield
            self.release_signal()
        finally:
            for number, handler in self._handlers.items():
                signal.signal(number, handler)

    def release_signal(self) -> None:
        """Let a held signal do what it would have done: end the process, or ask Slurm to requeue it."""
        if (number := self._signal) is not None:
            self._signal = None
            signal.signal(number, self._handlers[number])
            signal.raise_signal(number)
            signal.signal(number, self._hold)

    def _hold(self, number: int, _: object) -> None:
        self._signal = number
