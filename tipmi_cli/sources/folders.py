"""A folder of images for each class, as the table that it stands for."""

from pathlib import Path

import pandas as pd

from tipmi_cli.errors import UserError, some
from tipmi_cli.modalities.image_files import images_in
from tipmi_cli.sources.groups import SPLIT_WORDS
from tipmi_cli.sources.masks import is_marked, unmarked
from tipmi_cli.tables.problems import Problems


def folder_table(folder: Path, masks: Path | None) -> pd.DataFrame:
    """`image` and `label`, and `split` if the classes lie under train/, val/ and test/. `masks` are left out."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder.")
    images = images_in(root := folder.resolve())
    if masks and (place := masks.resolve()) == root:
        images = [path for path in images if not is_marked(path.name)]
    elif masks and place.is_relative_to(root):
        images = [path for path in images if not path.is_relative_to(place)]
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
    if hidden := [path.name for path in images if (path.parent, unmarked(path.name)) in plain and is_marked(path.name)]:
        problems.add(None, f"{len(hidden):,} images are named as masks ({some(hidden)}). Pass --masks {folder}.")
    problems.refuse()
    table = pd.DataFrame({"image": list(map(str, images)), "label": [own[is_split] for own in parts]})
    return table.assign(split=[own[0] for own in parts]) if is_split else table
