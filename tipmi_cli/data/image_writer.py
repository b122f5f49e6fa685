"""Streams images of one shape into a `.npy` file whose length is not known in advance."""

import os
from pathlib import Path

import numpy as np


class ImageWriter:
    """Appends with ordinary writes: a memory map would meet a full disk with SIGBUS instead of an error."""

    def __init__(self, path: Path, size: int, channels: int) -> None:
        self.shape = (size, size, channels)
        self.count = 0
        self._file = path.open("wb")
        self._write_header()

    def append(self, image: np.ndarray) -> None:
        """Add uint8 [size, size, channels], or [size, size] for one channel."""
        self._file.write(self._bytes(image))
        self.count += 1

    def replace(self, at: int, image: np.ndarray) -> None:
        """Write over an image that was appended."""
        content = self._bytes(image)
        self._file.seek((at - self.count) * len(content), os.SEEK_END)
        self._file.write(content)
        self._file.seek(0, os.SEEK_END)

    def __enter__(self) -> ImageWriter:
        return self

    def __exit__(self, *_: object) -> None:
        with self._file:
            self._file.seek(0)
            self._write_header()

    def _bytes(self, image: np.ndarray) -> bytes:
        return image.astype(np.uint8, casting="no", copy=False).reshape(self.shape).tobytes()

    def _write_header(self) -> None:
        # NumPy pads the header so that its length stays the same as the first axis grows.
        header = {"descr": "|u1", "fortran_order": False, "shape": (self.count, *self.shape)}
        np.lib.format.write_array_header_1_0(self._file, header)
