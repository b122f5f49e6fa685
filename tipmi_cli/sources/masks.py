"""Gives each image its mask, from mask files or annotation files that lie elsewhere under its name."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from tipmi_cli.errors import UserError, some
from tipmi_cli.modalities.image_files import files_in, images_in
from tipmi_cli.modalities.kinds import ANNOTATIONS
from tipmi_cli.modalities.mask_files import looks_like_mask
from tipmi_cli.modalities.outlines import Outline
from tipmi_cli.parallel import in_threads
from tipmi_cli.progress import say, track
from tipmi_cli.sources.annotations import YOLO_NAMES, Described, read_annotations
from tipmi_cli.tables.cells import plain
from tipmi_cli.tables.problems import Problems, attempt

MASK_ENDING = re.compile(r"[-_. ](mask|seg|segmentation|gt|label)$")
SAMPLE = 8

type Drawing = Path | Outline
type Named = tuple[tuple[str, ...], Drawing]
"""With the name that it goes by, and the folders above that."""


def unmarked(name: str) -> str:
    """A file's name in lower case, without its extension or an ending such as `_mask`."""
    return MASK_ENDING.sub("", _stem(name))


def is_marked(name: str) -> bool:
    return unmarked(name) != _stem(name)


def _stem(name: str) -> str:
    return (name.rpartition(".")[0] or name).casefold()


class Images:
    """Finds the image that a mask is named after; of several, the one that shares most of its folders' names."""

    def __init__(self, paths: Sequence[Path | None]) -> None:
        self.paths = paths
        self._endings: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        for path in dict.fromkeys(filter(None, paths)):
            parts = (*map(str.casefold, path.parts[:-1]), _stem(path.name))
            for start in range(len(parts)):
                self._endings[parts[start:]].append(path)

    def named(self, name: str) -> bool:
        return (_stem(name),) in self._endings or (unmarked(name),) in self._endings

    def fitting(self, parts: tuple[str, ...]) -> tuple[list[Path], int]:
        """The best, and how many folders they share."""
        folders = tuple(map(str.casefold, parts[:-1]))
        name = _stem(parts[-1]) if (_stem(parts[-1]),) in self._endings else unmarked(parts[-1])
        if whole := self._endings.get((*folders, name)):
            return whole, len(folders)
        shared = {it: len({*folders} & {*map(str.casefold, it.parts[:-1])}) for it in self._endings.get((name,), ())}
        most = max(shared.values(), default=0)
        return [path for path, count in shared.items() if count == most], most


def masks_under(place: Path, images: Images, all_used: bool) -> tuple[list[Drawing | None], list[Path]]:
    """Each image's mask, and the annotation files read. With `all_used`, a mask file without an image is a mistake."""
    if not place.exists():
        raise UserError(f"--masks {place} does not exist.")
    root, pictures, files = place.parent, [], [place]
    if place.is_dir():
        root, own = place.resolve(), {it.resolve() for it in filter(None, images.paths)}
        pictures = [path for path in images_in(root) if path not in own]
        files = [path for path in files_in(root) if path.suffix.lower() in ANNOTATIONS]
    sample = pictures[:: len(pictures) // SAMPLE + 1]
    # Annotation tools keep their files beside copies of the images.
    if files and sum(attempt(looks_like_mask, path) is True for path in sample) <= len(sample) / 2:
        files = [path for path in files if path == place or path.suffix.lower() == ".json" or images.named(path.name)]
        described = zip(files, _read_all(files), strict=True)
        named: list[Named] = [
            ((*path.relative_to(root).parts[:-1], *parts), it) for path, held in described for parts, it in held.items()
        ]
        if named:
            return _matched(images, named, place, all_used=False), files
    if not pictures:
        raise UserError(f"{place} holds no masks, and no outlines of these images from COCO, LabelMe, VOC or YOLO.")
    return _matched(images, [(path.relative_to(root).parts, path) for path in pictures], place, all_used), []


def masks_in(cells: Sequence[Drawing | None], images: Images) -> tuple[list[Drawing | None], list[Path]]:
    """A column of masks, with its annotation files read; and those files."""
    rows = defaultdict(list)
    for at, cell in enumerate(cells):
        if isinstance(cell, Path) and cell.suffix.lower() in ANNOTATIONS:
            rows[cell].append(at)
    found = list(cells)
    for (file, own), held in zip(rows.items(), _read_all(list(rows)), strict=True):
        if not held:
            raise UserError(f"{file} is no file of COCO, LabelMe, VOC or YOLO.")
        outlines: Iterable[Drawing | None] = [held.get((file.name,))] * len(own)
        if (file.name,) not in held:
            outlines = _matched(Images([images.paths[at] for at in own]), list(held.items()), file, all_used=False)
        for at, outline in zip(own, outlines, strict=True):
            found[at] = outline
    return found, list(rows)


def _read_all(files: list[Path]) -> list[Described]:
    problems = Problems("The annotations")
    read = list(track(in_threads(lambda it: attempt(read_annotations, it), files), "Reading annotations", len(files)))
    for error in read:
        if isinstance(error, UserError):
            problems.add(None, str(error))
    problems.refuse()
    return [held for held in read if not isinstance(held, UserError)]


def _matched(images: Images, masks: list[Named], place: Path, all_used: bool) -> list[Drawing | None]:
    found: dict[Path, tuple[int, Drawing]] = {}
    problems = Problems(place, "Rename or remove these and rerun")
    fits = [(*images.fitting(parts), "/".join(parts), mask) for parts, mask in masks]
    for fitting, shared, name, mask in sorted(fits, key=lambda it: -it[1]):
        free = [path for path in fitting if path not in found or found[path][0] == shared or all_used]
        if len(free) > 1:
            problems.add(None, f"{name} fits {some('/'.join(path.parts[-3:]) for path in free)}.")
        elif free and free[0] in found:
            problems.add(None, f"{name} is a second mask of {'/'.join(free[0].parts[-2:])}. Join them.")
        elif free:
            found[free[0]] = shared, mask
        elif all_used:
            problems.add(None, f"{name} has no image of its name.")
    problems.refuse()
    if not found:
        raise UserError(f"Nothing in {place} is named after one of the images: it has {some(it[2] for it in fits)}.")
    spare = f" {len(masks) - len(found):,} more are of other images." * (len(masks) > len(found))
    say(f"{len(found):,} of the {len(set(images.paths)):,} images have a mask in {place}.{spare}")
    return [found[path][1] if path in found else None for path in images.paths]


def only(objects: Sequence[str], masks: Sequence[Drawing | None]) -> list[Drawing | None]:
    """The outlines with just these objects, or with all if none is named."""
    names = sorted({it.name for mask in masks if isinstance(mask, Outline) for it in mask.shapes} - {""})
    if not objects:
        if len(names) > 1:
            say(f"Every object counts (--objects chooses): {some(names, 12)}")
        return list(masks)
    if absent := [name for name in objects if plain(name) not in map(plain, names)]:
        raise UserError(
            f"--objects names {some(absent)}, and the annotations have {some(names, 20) or 'no named objects'}. "
            f"YOLO's go by their numbers, unless a {YOLO_NAMES} lies beside them."
        )
    wanted = {name for name in names if plain(name) in map(plain, objects)}
    return [
        replace(mask, shapes=[it for it in mask.shapes if it.name in wanted or it.is_hole])
        if isinstance(mask, Outline)
        else mask
        for mask in masks
    ]
