"""Reading image files as a dataset does, and the two kinds of scenery behind the `background` shortcut."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tipmi_cli.errors import UserError, some
from tipmi_cli.modalities.image import ImageModality
from tipmi_cli.modalities.image_files import images_in
from tipmi_cli.modalities.pictures import ImageWriter
from tipmi_cli.parallel import in_threads
from tipmi_cli.progress import track
from tipmi_cli.tables.problems import Problems, attempt

NO_SCALE = {"scale": None}


def read_image(path: Path, size: int, preprocessing: Mapping[str, Any] | None = None) -> np.ndarray:
    """uint8 [size, size, 3], as the dataset or run with this `preprocessing` reads the file."""
    return ImageModality().decode(Path(path), {**(preprocessing or {}), "size": size})[""]


def store_images(
    paths: list[Path], read: Callable[[Path, int], np.ndarray], out: Path, size: int, channels: int, what: str
) -> None:
    problems = Problems(f"The folder of {what}")
    decoded = in_threads(lambda path: attempt(read, path, size), paths)
    with ImageWriter(out, size, channels) as writer:
        for image in track(decoded, f"Reading {what}", len(paths)):
            if isinstance(image, UserError):
                problems.add(None, str(image))
            else:
                writer.append(image)
    problems.refuse()


def find_backgrounds(folder: Path) -> list[tuple[Path, int]]:
    """The images of two subfolders. The second in name order has value 1, and goes with the positive class."""
    if not folder.is_dir():
        raise UserError(f"--backgrounds {folder} is not a folder.")
    kinds = [path for path in folder.iterdir() if path.is_dir() and not path.name.startswith((".", "__MACOSX"))]
    kinds.sort(key=lambda path: path.name.casefold())
    if len(kinds) != 2:
        raise UserError(
            f"--backgrounds {folder} needs exactly two subfolders, one for each kind of scenery, and has "
            f"{some(path.name for path in kinds) or 'none'}."
        )
    found = []
    for value, kind in enumerate(kinds):
        images = images_in(kind)
        if not images:
            raise UserError(f"{kind} holds no images. Put backgrounds in both subfolders of --backgrounds.")
        found += [(path, value) for path in images]
    return found


def store_backgrounds(found: Sequence[tuple[Path, int]], folder: Path, size: int) -> list[int]:
    """Write `backgrounds.npy`, uint8 [N, size, size, 3], and return the value of each."""
    read = partial(read_image, preprocessing=NO_SCALE)
    store_images([path for path, _ in found], read, folder / "backgrounds.npy", size, 3, "--backgrounds")
    return [value for _, value in found]
