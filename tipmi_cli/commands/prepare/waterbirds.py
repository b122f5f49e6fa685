"""`tipmi prepare waterbirds`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from tipmi_cli.commands.options import flattened
from tipmi_cli.commands.prepare.flags import PrepareFlags


@flattened
def command(
    flags: PrepareFlags,
    cub_dir: Annotated[
        Path | None, Option(metavar="DIR", help="CUB_200_2011, with its segmentations inside or beside it.")
    ] = None,
    backgrounds: Annotated[
        Path | None, Option(metavar="DIR", help="land/ and water/, Makar et al.'s places_data, or Places365.")
    ] = None,
    waterbirds_dir: Annotated[
        Path | None,
        Option(metavar="DIR", help="The ready-made Waterbirds, with its own splits. --cub-dir then adds the masks."),
    ] = None,
) -> None:
    """Waterbirds and landbirds on backgrounds, with each bird's mask as the mediator."""
    from tipmi_cli.sources.waterbirds.source import waterbirds_source

    flags.prepare(waterbirds_source(cub_dir, waterbirds_dir, backgrounds, flags.size, flags.shortcut_names()))
