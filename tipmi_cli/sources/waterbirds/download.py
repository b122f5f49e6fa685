"""The birds, their masks and the backgrounds, in each of the layouts that they are published in."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import pandas as pd

from tipmi_cli.errors import UserError, some
from tipmi_cli.modalities.image_files import images_in
from tipmi_cli.progress import say
from tipmi_cli.sources.images import find_backgrounds
from tipmi_cli.tables.cells import is_gap, whole_ids
from tipmi_cli.tables.files import read_table
from tipmi_cli.tables.numerals import whole_numbers
from tipmi_cli.tables.problems import Problems
from tipmi_cli.tables.records import find_column

# Appendix D.1. Whole words only: "tern" is also part of Eastern and Western.
WATERBIRD = re.compile(
    r"\b(albatross|auklet|cormorant|frigatebird|fulmar|gull|jaeger|kittiwake|pelican|puffin|tern|gadwall|grebe"
    r"|mallard|merganser|guillemot|pacific loon)\b",
    re.IGNORECASE,
)
CUB_INDEXES = ("images.txt", "image_class_labels.txt", "classes.txt")
METADATA = "metadata.csv"
CODES: dict[str, dict[int, object]] = {
    "y": {0: 0, 1: 1},
    "split": {0: "train", 1: "val", 2: "test"},
    "place": {0: "land", 1: "water"},
}
GET_CUB = "from https://www.vision.caltech.edu/datasets/cub_200_2011/"
GET_READY_MADE = "waterbird_complete95_forest2water2.tar.gz, linked from https://github.com/kohpangwei/group_DRO"


@dataclass(frozen=True)
class Birds:
    table: pd.DataFrame
    """`id`, `file` (under `images`), `label` and `species`; for the ready-made folder also `split` and `place`."""
    images: Path
    indexes: list[Path]


def is_waterbird(species: str) -> bool:
    return bool(WATERBIRD.search(species.replace("_", " ")))


def read_cub(folder: Path) -> Birds:
    root = holder_of(CUB_INDEXES[0], folder)
    if root is None:
        raise UserError(
            f"There is no images.txt in or under {folder}. Unpack CUB_200_2011.tgz {GET_CUB} and pass its folder to "
            "--cub-dir. For a ready-made Waterbirds folder, pass --waterbirds-dir."
        )
    indexes = [root / name for name in CUB_INDEXES]
    files, class_ids, classes = map(_read_index, indexes)
    species = class_ids.reindex(files.index).map(classes)
    if species.isna().any():
        raise UserError(
            f"{indexes[1]} and {indexes[2]} give no class for the images {some(files.index[species.isna()])}. "
            "Unpack CUB_200_2011.tgz again."
        )
    labels = species.map(is_waterbird).astype(int)
    table = pd.DataFrame({"id": files.index, "file": files, "label": labels, "species": species})
    return Birds(table, root / "images", indexes)


def read_ready_made(folder: Path) -> Birds:
    root = holder_of(METADATA, folder)
    if root is None:
        raise UserError(f"There is no {METADATA} in or under {folder}. Unpack {GET_READY_MADE}, and pass its folder.")
    metadata = read_table(root / METADATA, required=("img_id", "img_filename", *CODES))
    table = pd.DataFrame({"file": metadata[find_column(metadata, "img_filename")].str.replace("\\", "/")})
    table["id"] = whole_ids(metadata[find_column(metadata, "img_id")])
    problems = Problems(root / METADATA)
    problems.add_rows(table.index[is_gap(table["file"]) | is_gap(table["id"])], "img_id or img_filename is blank.")
    for name, codes in CODES.items():
        table[name] = whole_numbers(metadata[find_column(metadata, name)]).map(codes)
        problems.add_rows(table.index[table[name].isna()], f"{name} must be one of {some(codes)}.")
    problems.refuse()
    table["species"] = [PurePosixPath(file).parent.name for file in table["file"]]
    return Birds(table.rename(columns={"y": "label"}).astype({"label": int}), root, [root / METADATA])


def find_masks(folder: Path, birds: Birds) -> list[Path]:
    """`segmentations` is `folder` itself, lies in or under it, or lies beside it."""
    beside = folder.resolve().parent
    holder = beside if (beside / "segmentations").is_dir() and not (folder / "segmentations").is_dir() else None
    holder = holder or holder_of("segmentations", folder)
    if holder is None:
        raise UserError(
            f"There is no folder 'segmentations' in, under or beside {folder}. The masks are a separate download: "
            f"unpack segmentations.tgz {GET_CUB} there."
        )
    return [(holder / "segmentations" / file).with_suffix(".png") for file in birds.table["file"]]


def _read_index(path: Path) -> pd.Series:
    """The second field of each line, indexed by the first."""
    entries = {}
    for number, line in enumerate(path.read_text(encoding="utf-8-sig", errors="replace").splitlines(), 1):
        fields = line.strip().split(maxsplit=1)
        if len(fields) == 2 and fields[0].isdigit() and fields[0] not in entries:
            entries[fields[0]] = fields[1]
        elif fields:
            raise UserError(
                f"{path}, line {number} should be a new id, a space and a value, but is {line[:80]!r}. "
                "Unpack CUB_200_2011.tgz again."
            )
    if not entries:
        raise UserError(f"{path} is empty. Unpack CUB_200_2011.tgz again.")
    return pd.Series(entries)


LAYOUTS = (
    (("land",), ("water",)),
    (("land_easy",), ("water_easy",)),  # Makar et al. 2022
    (("b/bamboo_forest", "f/forest/broadleaf"), ("o/ocean", "l/lake/natural")),  # Places365
    (("bamboo_forest", "forest-broadleaf"), ("ocean", "lake-natural")),  # Places365's easy format
)
"""The folders of land, then of water."""
HOW_TO_GET = (
    "Give --backgrounds a folder with land/ and water/, with land_easy/ and water_easy/, or with Places365 "
    "(http://places2.csail.mit.edu), of which bamboo_forest, forest/broadleaf, ocean and lake/natural are used."
)


def find_places(folder: Path, most: int) -> list[tuple[Path, int]]:
    """Up to `most` images of land (value 0) and of water (value 1), spread evenly over their folders."""
    sides = _known_layout(folder) or _two_subfolders(folder)
    found = []
    for value, (kind, images) in enumerate(zip(("Land", "Water"), sides, strict=True)):
        count = min(most, len(images))
        found += [(images[at * len(images) // count], value) for at in range(count)]
        folders = sorted({str(image.parent.relative_to(folder)) for image in images})
        say(f"{kind} backgrounds: {count:,} from {some(folders)}.")
    return found


def _known_layout(folder: Path) -> list[list[Path]] | None:
    for root in folders_below(folder):
        for layout in LAYOUTS:
            sides = [[root / name for name in names if (root / name).is_dir()] for names in layout]
            if all(sides):
                images = [[image for category in side for image in images_in(category)] for side in sides]
                if not all(images):
                    raise UserError(f"There are no images in {some(sides[images.index([])])}. {HOW_TO_GET}")
                return images
    return None


def _two_subfolders(folder: Path) -> list[list[Path]]:
    try:
        found = find_backgrounds(folder)
    except UserError as error:
        raise UserError(f"{error} {HOW_TO_GET}") from error
    sides = [[path for path, value in found if value == side] for side in (0, 1)]
    # A tree of other categories, such as Places365's train/ and val/, would give two sides that look alike.
    if any(len({path.parent for path in side}) > 1 for side in sides):
        raise UserError(f"There are no land and water backgrounds in or under {folder}. {HOW_TO_GET}")
    return sides


DEPTH = 3


def folders_below(folder: Path) -> Iterator[Path]:
    """`folder` and the visible folders under it, nearest first."""
    level = [folder]
    for _ in range(DEPTH):
        yield from level
        level = [path for parent in level for path in sorted(parent.glob("[!._]*/")) if path.is_dir()]
    yield from level


def holder_of(name: str, folder: Path) -> Path | None:
    """The nearest folder that holds `name`."""
    return next((path for path in folders_below(folder) if (path / name).exists()), None)
