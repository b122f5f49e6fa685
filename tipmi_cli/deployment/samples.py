"""Examples as the model sees them, shortcuts and all: as files, and as a contact sheet."""

import re
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from urllib.parse import quote

import numpy as np
import torch
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from tipmi_cli.artifacts.fingerprints import bytes_digest
from tipmi_cli.artifacts.outputs import refuse_to_overwrite
from tipmi_cli.data.contact_sheet import write_contact_sheet
from tipmi_cli.data.dataset import Dataset
from tipmi_cli.data.values import Images, Texts

SHEET_EXAMPLES = 32
SIGNATURE = "tipmi inspect --samples"
BATCH = 16
MAX_NAME_BYTES = 200


def choose_samples(dataset: Dataset, count: int) -> np.ndarray:
    """The positions of random rows, taken from the classes in turn."""
    labels = dataset.rows["label"].sample(frac=1, random_state=0)
    return labels.groupby(labels).cumcount().sort_values(kind="stable").index.to_numpy()[:count]


def write_samples(dataset: Dataset, positions: np.ndarray, folder: Path) -> None:
    """A sample replaces an earlier one, but no file of the user's with the same name."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, (suffix, content) in zip(dataset.rows["id"].iloc[positions], _samples(dataset, positions), strict=True):
        path = folder / f"{_file_stem(name)}{suffix}"
        if not path.is_file() or path.read_bytes() != content:
            refuse_to_overwrite(path, lambda it: SIGNATURE.encode() in it.read_bytes(), "pass another --samples")
            path.write_bytes(content)


def _samples(dataset: Dataset, positions: np.ndarray) -> Iterator[tuple[str, bytes]]:
    values = dataset.inputs(positions)
    if isinstance(values, Images):
        signed = PngInfo()
        signed.add_text("Software", SIGNATURE)
        for rows in torch.arange(len(values)).split(BATCH):
            for pixels in _pixels(values, rows):
                Image.fromarray(pixels.squeeze()).save(file := BytesIO(), "png", compress_level=1, pnginfo=signed)
                yield ".png", file.getvalue()
    elif isinstance(values, Texts):
        yield from ((".txt", text.encode()) for text in values.texts)
    else:
        names = dataset.input["preprocessing"]["names"]
        for row in values.array:
            yield ".txt", "".join(f"{name}: {it!s}\n" for name, it in zip(names, row, strict=True)).encode()


def write_sheet(dataset: Dataset, positions: np.ndarray, path: Path) -> None:
    """Each input is followed by its mediator, if that is a picture, as the teachers see it."""
    positions = positions[:SHEET_EXAMPLES]
    rows, every = dataset.rows.iloc[positions], torch.arange(len(positions))
    shown = [dataset.inputs(positions)]
    captions = [[f"{dataset.classes[label]}, {name}" for label, name in zip(rows["label"], rows["id"], strict=True)]]
    if dataset.mediator and dataset.mediator_kind in ("image", "mask"):
        shown.append(dataset.mediators(positions))
        captions.append(["its mediator" if present else "no mediator" for present in rows["has_mediator"]])
    tiles = [_pixels(values, every) for values in shown if isinstance(values, Images)]
    write_contact_sheet(
        [tile for example in zip(*tiles, strict=True) for tile in example],
        [caption for example in zip(*captions, strict=True) for caption in example],
        path,
    )


def _pixels(images: Images, rows: torch.Tensor) -> np.ndarray:
    return images.load(rows, torch.device("cpu")).permute(0, 2, 3, 1).numpy()


def _file_stem(name: str) -> str:
    """An id is the user's text, so what would make it a path or a hidden file is percent-encoded."""
    stem = re.sub(r'^\.|[\x00-\x1f/\\:*?"<>|%]', lambda found: quote(found[0], safe="").replace(".", "%2E"), name)
    return stem if len(stem.encode()) <= MAX_NAME_BYTES else f"{stem[:40]}-{bytes_digest(name.encode())}"
