"""Resume state: written now and then, and at once when the scheduler signals."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import torch

from tipmi_cli.errors import UserError, exhausted_device
from tipmi_cli.progress import is_lead, say
from tipmi_cli.signals import handling_stops
from tipmi_cli.store.writing import replacing

DEFAULT_SECONDS = "60"


class Checkpoint:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.seconds = float(os.environ.get("TIPMI_CHECKPOINT_SECONDS", DEFAULT_SECONDS))
        except ValueError:
            raise UserError("TIPMI_CHECKPOINT_SECONDS must be a number of seconds.") from None
        self._written = time.monotonic()
        self._held: list[int] = []

    def read(self) -> dict[str, Any] | None:
        if not self.path.is_file():
            return None
        with self.path.open("rb") as file:
            try:
                # torch writes checksums but does not look at them.
                if ZipFile(file).testzip():
                    raise BadZipFile
                file.seek(0)
                return torch.load(file, map_location="cpu")
            except Exception as error:  # what damage raises depends on where it lies
                if exhausted_device(error):
                    raise
        say(f"The checkpoint {self.path} is damaged, so the {self.path.stem} stage starts again.")
        return None

    def write(self, state: dict[str, Any]) -> None:
        if is_lead():
            # Through memory, because torch.save reports a full disk as an unnamed RuntimeError.
            torch.save(state, content := BytesIO())
            with replacing(self.path) as draft:
                draft.write_bytes(content.getbuffer())
        self._written = time.monotonic()

    @property
    def due(self) -> bool:
        return bool(self._held) or time.monotonic() - self._written >= self.seconds

    @contextmanager
    def holding_signals(self) -> Iterator[None]:
        """Hold stop signals back until `release_signals`, so that the step in hand can be saved first."""
        with handling_stops(self._hold) as self._handlers:
            yield
            self.release_signals()

    def release_signals(self) -> None:
        """Let each held signal do, in turn, what it would have done: end the process, or ask Slurm to requeue it."""
        while self._held:
            number = self._held.pop(0)
            signal.signal(number, self._handlers[number])
            signal.raise_signal(number)
            signal.signal(number, self._hold)

    def _hold(self, number: int, _: object) -> None:
        self._held.append(number)
