"""Inputs or mediators of a list of rows, in the three forms that networks take. Torch is imported on first use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from tipmi_cli.parallel import in_threads
from tipmi_cli.progress import track
from tipmi_cli.store.fingerprints import LENGTH, bytes_digest

if TYPE_CHECKING:
    import torch
    from torch import Tensor


PAD = -1
"""Fills a batch of token ids after each text's end."""

GPU_SHARE = 0.3
"""An array lives on the GPU if it takes less than this share of the free memory."""


class Store:
    """An array, usually a memory map, whose rows are fetched by the batch."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = np.asarray(array)
        self._resident: dict[torch.device, Tensor | None] = {}

    def take(self, rows: Tensor, device: torch.device) -> Tensor:
        """`rows` stay on the CPU, so that choosing a batch never waits for the GPU."""
        import torch

        if device not in self._resident:
            fits = device.type == "cuda" and self.array.nbytes < GPU_SHARE * torch.cuda.mem_get_info(device)[0]
            self._resident[device] = torch.tensor(self.array, device=device) if fits else None
        resident = self._resident[device]
        if resident is not None:
            return resident[rows.to(device, non_blocking=True)]
        batch = torch.from_numpy(self.array[rows.numpy()])
        # From pinned memory the copy does not block, so the next batches are read while the GPU works on this one.
        return (batch.pin_memory() if device.type == "cuda" else batch).to(device, non_blocking=True)


@dataclass(frozen=True)
class Images:
    kind: ClassVar[str] = "image"
    count: int
    size: int
    load: Callable[[Tensor, torch.device], Tensor]
    """From positions [B] on the CPU to uint8 [B, 1 or 3, size, size] on the device, channels last in memory."""
    origin: tuple[Images, np.ndarray] | None = None
    """What it is a subset of, so that an image is digested once."""

    @staticmethod
    def of(array: np.ndarray) -> Images:
        """From uint8 [N, size, size, channels]."""
        store = Store(array)
        return Images(len(array), array.shape[1], lambda rows, device: store.take(rows, device).permute(0, 3, 1, 2))

    @staticmethod
    def of_batch(batch: Tensor) -> Images:
        """From what `load` gives."""
        return Images.of(batch.permute(0, 2, 3, 1).cpu().numpy())

    def __len__(self) -> int:
        return self.count

    def subset(self, rows: np.ndarray) -> Images:
        def load(at: Tensor, device: torch.device) -> Tensor:
            return self.load(at.new_tensor(rows[at.numpy()]), device)

        return Images(len(rows), self.size, load, (self, rows))

    def digests(self, rows: np.ndarray | None = None) -> np.ndarray:
        """Of the pixels as they are loaded, with whatever is painted on them."""
        import torch

        def digest(batch: Tensor) -> None:
            pixels = self.load(batch, torch.device("cpu")).permute(0, 2, 3, 1).numpy()
            self._digests[batch.numpy()] = [bytes_digest(image.tobytes()) for image in pixels]

        rows = np.arange(self.count) if rows is None else rows
        if self.origin:
            return self.origin[0].digests(self.origin[1][rows])
        if len(new := torch.tensor(rows[self._digests[rows] == b""])):
            batches = new.split(max(1, SCORING_PIXELS["cpu"] // self.size**2))
            list(track(in_threads(digest, batches), "Looking for known images", len(batches)))
        return self._digests[rows]

    @cached_property
    def _digests(self) -> np.ndarray:
        return np.zeros(self.count, f"S{LENGTH}")


@dataclass(frozen=True)
class Texts:
    kind: ClassVar[str] = "text"
    texts: Sequence[str]

    def __len__(self) -> int:
        return len(self.texts)

    def subset(self, rows: np.ndarray) -> Texts:
        return Texts([self.texts[row] for row in rows])

    def digests(self) -> np.ndarray:
        return np.array([bytes_digest(text.encode()) for text in self.texts], f"S{LENGTH}")


@dataclass(frozen=True)
class Numbers:
    kind: ClassVar[str] = "numbers"
    array: np.ndarray
    """float32 [N, D], NaN for gaps."""

    def __len__(self) -> int:
        return len(self.array)

    def subset(self, rows: np.ndarray) -> Numbers:
        return Numbers(self.array[rows])


Values = Images | Texts | Numbers


def blend(front: Tensor, back: Tensor | int, mask: Tensor) -> Tensor:
    """`front` where the graded uint8 `mask` is 255 and `back` where it is 0."""
    weight = mask / 255
    return (front * weight + back * (1 - weight)).round().byte()


def masked(images: Images, masks: Images, ground: int = 0) -> Images:
    """The object on a plain ground, black by default."""
    return Images(len(images), images.size, lambda rows, on: blend(images.load(rows, on), ground, masks.load(rows, on)))


SCORING_PIXELS = {"cpu": 1 << 18, "cuda": 1 << 23}
"""Per batch. On a CPU, small batches keep the activations in cache."""
