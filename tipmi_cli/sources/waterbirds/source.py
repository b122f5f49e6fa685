"""Decodes the birds, their masks and their backgrounds."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tipmi_cli.data.examples import Examples, Source
from tipmi_cli.errors import UserError, some
from tipmi_cli.modalities.base import Column
from tipmi_cli.progress import say, track
from tipmi_cli.sources.images import NO_SCALE, read_image, store_backgrounds, store_images
from tipmi_cli.sources.specs import WaterbirdsSpec
from tipmi_cli.sources.waterbirds.download import HOW_TO_GET, find_masks, find_places, read_cub, read_ready_made
from tipmi_cli.targets.classes import classes_of

DEFAULT_SIZE = 256
CUB_SHORTCUTS = ("background", "squares")


def waterbirds_source(spec: WaterbirdsSpec) -> Source:
    """CUB's birds, or the ready-made folder's pictures, for which CUB gives only the masks."""
    cub, ready_made, backgrounds, side = spec.cub_dir, spec.waterbirds_dir, spec.backgrounds, spec.size or DEFAULT_SIZE
    if ready_made:
        birds = read_ready_made(ready_made)
    elif cub:
        birds = read_cub(cub)
    else:
        raise UserError("Pass --cub-dir DIR with --backgrounds DIR, or --waterbirds-dir DIR for the ready-made folder.")
    defaults = () if ready_made else CUB_SHORTCUTS
    _check_backgrounds(backgrounds, "background" in spec.injected(defaults), bool(ready_made))
    images = [birds.images / file for file in birds.table["file"]]
    masks = find_masks(cub, birds) if cub else []
    missing = [path for path in track(images + masks, "Finding files", len(images + masks)) if not path.is_file()]
    if missing:
        raise UserError(
            f"{len(missing):,} of the images and masks that {birds.indexes[0]} lists are missing: {some(missing, 3)}. "
            "Unpack the download again."
        )
    places = find_places(backgrounds, most=len(images)) if backgrounds else []

    def decode(folder: Path, scratch: Path) -> Examples:
        store_images(images, partial(read_image, preprocessing=NO_SCALE), folder / "input.npy", side, 3, "images")
        if masks:
            store_images(masks, _read_graded_mask, folder / "mediator.npy", side, 1, "masks")
        else:
            say("There is no mediator, so only the baselines can train. Pass --cub-dir to add CUB's masks.")
        observed: dict[str, Any] = {"place": list(birds.table["place"])} if ready_made else {}
        return Examples(
            birds.table.filter(["id", "label", "split"]),
            classes_of(["landbird", "waterbird"]),
            Column("image", preprocessing={"reader": "image", "size": side, **NO_SCALE}),
            Column("mask") if masks else None,
            observed=observed,
            spare={"species": list(birds.table["species"])},
            backgrounds=store_backgrounds(places, folder, side) if places else (),
        )

    # The list of files does not say where the land ends and the water begins.
    counts = [sum(value == side_value for _, value in places) for side_value in (0, 1)]
    settings = {"size": side, "ready_made": bool(ready_made), "masks": bool(masks), "backgrounds": counts}
    files = [*birds.indexes, *images, *masks, *(path for path, _ in places)]
    return Source("waterbirds", settings, files, decode, recipe="paper", shortcuts=defaults, public=True)


def _check_backgrounds(folder: Path | None, wanted: bool, ready_made: bool) -> None:
    if ready_made and (wanted or folder):
        raise UserError(
            "The ready-made pictures already have their backgrounds, as the observed shortcut 'place'. Leave out "
            "--backgrounds and the background shortcut, or leave out --waterbirds-dir to build from CUB."
        )
    if wanted and not folder:
        raise UserError(f"The background shortcut needs backgrounds. {HOW_TO_GET} Or name other --shortcuts.")
    if folder and not wanted:
        raise UserError(
            "--backgrounds serves the background shortcut, which --shortcuts leaves out. For backgrounds that say "
            "nothing about the label, name that shortcut and give it --correlation 0.5."
        )


def _read_graded_mask(path: Path, size: int) -> np.ndarray:
    """CUB's grey levels are always shades, where `read_mask` would take them for a label map."""
    try:
        with Image.open(path, formats=["PNG"]) as mask:
            return np.asarray(mask.convert("L").resize((size, size), Image.Resampling.BILINEAR))
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(f"{path} cannot be read: {error}. Unpack segmentations.tgz again.") from error
