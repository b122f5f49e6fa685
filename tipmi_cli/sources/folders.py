"""A folder of images for each class, as the table that it stands for."""

import re
from collections import defaultdict
from pathlib import Path

import pandas as pd

from tipmi_cli.errors import UserError, some
from tipmi_cli.modalities.image_files import images_in
from tipmi_cli.progress import say
from tipmi_cli.sources.groups import SPLIT_WORDS
from tipmi_cli.tables.problems import Problems

MASK_ENDING = re.compile(r"[-_. ](mask|seg|segmentation|gt|label)$")


def folder_table(folder: Path, masks: Path | None) -> pd.DataFrame:
    """`image` and `label`; `split` if the classes lie under train/, val/ and test/; and `mask` with `masks`."""
    for given in filter(None, (folder, masks)):
        if not given.is_dir():
            raise UserError(f"{given} is not a folder.")
    root = folder.resolve()
    drawn = images_in(masks.resolve()) if masks else []
    if masks and masks.resolve() == root:
        drawn = [path for path in drawn if MASK_ENDING.search(path.stem.casefold())]
    images = sorted(set(images_in(root)) - set(drawn), key=lambda path: path.parts)
    if not images:
        raise UserError(f"{folder} holds no images.")
    parts = [path.relative_to(root).parts for path in images]
    tops = {own[0] for own in parts if len(own) > 1}
    is_split = any(top.casefold() in SPLIT_WORDS for top in tops)
    problems = Problems(folder, "Move these and rerun")
    if is_split and (strays := sorted(top for top in tops if top.casefold() not in SPLIT_WORDS)):
        problems.add(None, f"{some(strays)} lie beside the folders of the splits, and are not train, val or test.")
    if loose := ["/".join(own) for own in parts if len(own) < 2 + is_split]:
        problems.add(None, f"{len(loose):,} images lie in no folder of a class: {some(loose)}.")
    plain = {(path.parent, path.stem.casefold()) for path in images}
    if hidden := [path.name for path in images if (path.parent, _name(path.stem)) in plain and _is_mask(path)]:
        problems.add(None, f"{len(hidden):,} images are named as masks ({some(hidden)}). Pass --masks {folder}.")
    problems.refuse()
    table = pd.DataFrame({"image": list(map(str, images)), "label": [own[is_split] for own in parts]})
    table = table.assign(split=[own[0] for own in parts]) if is_split else table
    return table.assign(mask=_matched(parts, drawn, masks.resolve())) if masks else table


def _name(stem: str) -> str:
    return MASK_ENDING.sub("", stem.casefold())


def _is_mask(path: Path) -> bool:
    return _name(path.stem) != path.stem.casefold()


def _matched(images: list[tuple[str, ...]], masks: list[Path], root: Path) -> list[str]:
    """A mask belongs to the image of its name; of several, to the one that shares most of its folders' names."""
    by_name = defaultdict(list)
    for at, own in enumerate(images):
        by_name[Path(own[-1]).stem.casefold()].append(at)
    found, problems = [""] * len(images), Problems(root, "Rename or remove these and rerun")
    for mask in masks:
        named = by_name.get(mask.stem.casefold()) or by_name.get(_name(mask.stem), [])
        folders = {part.casefold() for part in mask.relative_to(root).parts[:-1]}
        shared = {at: len(folders & {part.casefold() for part in images[at][:-1]}) for at in named}
        fitting = [at for at in named if shared[at] == max(shared.values())]
        if len(fitting) != 1:
            cause = f"fits {some('/'.join(images[at]) for at in fitting)}" if fitting else "has no image of its name"
            problems.add(None, f"{mask.relative_to(root)} {cause}.")
        elif found[fitting[0]]:
            problems.add(
                None, f"{mask.relative_to(root)} is a second mask of {'/'.join(images[fitting[0]])}. Join them."
            )
        else:
            found[fitting[0]] = str(mask)
    problems.refuse()
    if not masks:
        raise UserError(f"{root} holds no masks.")
    say(f"{len(masks):,} of the {len(images):,} images have a mask.")
    return found
