"""Short digests of content. Paths, times and hardware never enter one."""

import hashlib
import json
from pathlib import Path

LENGTH = 20


def bytes_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:LENGTH]


def fingerprint(*parts: object) -> str:
    """The digest of anything that JSON can hold."""
    return bytes_digest(json.dumps(parts, sort_keys=True).encode())


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:LENGTH]
