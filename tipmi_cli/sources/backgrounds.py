"""The two kinds of scenery behind the `background` shortcut."""

from collections.abc import Sequence
from pathlib import Path

from tipmi_cli.data.image_writer import ImageWriter
from tipmi_cli.errors import UserError, some
from tipmi_cli.parallel import in_threads
from tipmi_cli.progress import track
from tipmi_cli.sources.images import NO_SCALE, images_in, read_image
from tipmi_cli.sources.problems import Problems, attempt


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
    problems = Problems("--backgrounds")
    images = in_threads(lambda item: attempt(read_image, item[0], size, NO_SCALE), found)
    with ImageWriter(folder / "backgrounds.npy", size, 3) as writer:
        for image in track(images, "Reading backgrounds", len(found)):
            if isinstance(image, UserError):
                problems.add(None, str(image))
            else:
                writer.append(image)
    problems.refuse()
    return [value for _, value in found]
