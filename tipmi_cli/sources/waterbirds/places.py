"""Land and water backgrounds, in each of the layouts that they are published in."""

from pathlib import Path

from tipmi_cli.errors import UserError, some
from tipmi_cli.progress import say
from tipmi_cli.sources.backgrounds import find_backgrounds
from tipmi_cli.sources.images import images_in
from tipmi_cli.sources.waterbirds.folders import folders_below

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
