"""Features by the digest of their input, in a folder that every workspace of a user shares.

Files are only ever added, each whole, so any number of jobs can fill one folder without locks.
"""

import os
import uuid
from contextlib import suppress
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from tipmi_cli.errors import UserError
from tipmi_cli.store.writing import replacing


def cache_folder() -> Path:
    """Features tell much about their inputs, so a folder that we make is its owner's alone."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tipmi"
    folder = Path(os.environ.get("TIPMI_CACHE") or usual).expanduser()
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"The cache {folder} cannot be made: {error.strerror}. Set TIPMI_CACHE to a folder.") from None
    return folder


class Lookup:
    """The features of some distinct inputs, filled in as they are found or computed."""

    def __init__(self, folder: Path, digests: np.ndarray, width: int) -> None:
        """`digests` are sorted byte strings of one length."""
        self.folder, self.digests = folder, digests
        self.features = np.zeros((len(digests), width), np.float32)
        self.found = np.zeros(len(digests), bool)
        self._read: set[Path] = set()

    def refresh(self) -> None:
        """Take what the files added since the last look have. One that is damaged or gone is as good as absent."""
        for path in sorted(set(self.folder.glob("[!.]*.safetensors")) - self._read):
            self._read.add(path)
            with suppress(SafetensorError, FileNotFoundError), safe_open(path, "numpy") as file:
                held = file.get_tensor("digests").view(self.digests.dtype).ravel()
                at = np.searchsorted(self.digests, held).clip(max=len(self.digests) - 1)
                if (wanted := (self.digests[at] == held) & ~self.found[at]).any():
                    self.features[at[wanted]] = file.get_tensor("features")[wanted]
                    self.found[at[wanted]] = True

    def add(self, at: np.ndarray, features: np.ndarray) -> None:
        self.features[at], self.found[at] = features, True
        if np.isfinite(features).all():
            self._read.add(path := self.folder / f"{uuid.uuid4().hex}.safetensors")
            content = {"digests": self.digests[at].view(np.uint8).reshape(len(at), -1), "features": features}
            with replacing(path) as draft:
                draft.write_bytes(save(content))
