from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from typer import Option

from tipmi_cli.commands.columns import Encoding, column_names
from tipmi_cli.commands.options import flattened, listed
from tipmi_cli.commands.prepare.flags import PrepareFlags
from tipmi_cli.errors import UserError

if TYPE_CHECKING:
    from tipmi_cli.data.examples import Kind
    from tipmi_cli.sources.pictures import MaskOrientation

InputKind = StrEnum("InputKind", ["image", "text", "numbers"])
MediatorKind = StrEnum("MediatorKind", ["image", "mask", "text", "numbers"])
Decimal = StrEnum("Decimal", ["point", "comma"])
DrawnOn = StrEnum("DrawnOn", ["upright", "stored"])
COLUMNS = "COL[,COL...]"


@flattened
def command(
    table: Annotated[
        Path, Option(metavar="FILE", help="CSV, TSV, xlsx, Parquet or JSON Lines. Paths in it are relative to it.")
    ],
    input: Annotated[list[str], Option(metavar=COLUMNS, help="What the model sees: image paths, text or numbers.")],
    label: Annotated[str, Option(metavar="COL", help="The class of each row.")],
    flags: PrepareFlags,
    mediator: Annotated[
        list[str] | None, Option(metavar=COLUMNS, help="What the teachers see: images, masks, text or numbers.")
    ] = None,
    id: Annotated[str | None, Option(metavar="COL", help="Unique names; else file names or a count.")] = None,
    group: Annotated[
        str | None, Option(metavar="COL", help="Rows that are never split, such as a patient's; or none.")
    ] = None,
    split: Annotated[str | None, Option(metavar="COL", help="Your own split: train, val or test.")] = None,
    hold_out: Annotated[str | None, Option(metavar="COL=VALUE", help="Make one site the test set.")] = None,
    positive: Annotated[str | None, Option(metavar="VALUE", help="The positive class, set against the rest.")] = None,
    shortcut_column: Annotated[
        list[str] | None, Option(metavar="COL[,COL]", help="An observed shortcut, such as the hospital.")
    ] = None,
    input_kind: Annotated[InputKind | None, Option(case_sensitive=False, help="Overrule the guess.")] = None,
    mediator_kind: Annotated[MediatorKind | None, Option(case_sensitive=False, help="Overrule the guess.")] = None,
    numbers: Annotated[list[str] | None, Option(metavar=COLUMNS, help="Read these columns as numbers.")] = None,
    categories: Annotated[list[str] | None, Option(metavar=COLUMNS, help="Read these columns as categories.")] = None,
    decimal: Annotated[Decimal | None, Option(case_sensitive=False, help="The decimal mark, where unclear.")] = None,
    match_case: Annotated[bool, Option("--match-case", help="Values in another letter case are different.")] = False,
    encoding: Encoding = "utf-8",
    mask_values: Annotated[
        str | None, Option(metavar="N[,N...]", help="The values of a label map that count as the object.")
    ] = None,
    mask_orientation: Annotated[
        DrawnOn | None, Option(case_sensitive=False, help="What masks were drawn on, where EXIF turns a photo.")
    ] = None,
    backgrounds: Annotated[
        Path | None, Option(metavar="DIR", help="Two subfolders of scenery, for --shortcuts background.")
    ] = None,
) -> None:
    """Your own table of images, text or numbers. Images are stored at 224 px unless --size is given."""
    if ("background" in (flags.shortcut_names() or ())) != (backgrounds is not None):
        raise UserError("--shortcuts background and --backgrounds DIR go together. Pass both or neither.")
    site_column, _, site = (hold_out or "").partition("=")
    if hold_out is not None and not (site_column.strip() and site.strip()):
        raise UserError(f"--hold-out takes COL=VALUE, such as hospital=north, not {hold_out!r}.")
    values = listed(mask_values or "")
    if mask_values is not None and not (values and all(value.isdecimal() for value in values)):
        raise UserError(f"--mask-values takes whole numbers, such as 1,2, not {mask_values!r}.")

    from tipmi_cli.sources.cells import Reading
    from tipmi_cli.sources.custom import Columns, custom_source

    independent = (group or "").strip().lower() == "none"
    reading = Reading(
        encoding=encoding.lower(),
        decimal={"point": ".", "comma": ","}.get(decimal or ""),
        match_case=match_case,
        numbers=column_names(numbers, "--numbers"),
        categories=column_names(categories, "--categories"),
    )
    columns = Columns(
        input=column_names(input, "--input"),
        label=label,
        mediator=column_names(mediator, "--mediator"),
        id=id,
        group=None if independent else group,
        split=split,
        shortcut_column=column_names(shortcut_column, "--shortcut-column"),
        hold_out=site_column or None,
    )
    source = custom_source(
        table,
        columns,
        positive=positive,
        held_out=site.strip() or None,
        input_kind=cast("Kind | None", input_kind and input_kind.value),
        mediator_kind=cast("Kind | None", mediator_kind and mediator_kind.value),
        mask_values=[int(value) for value in values] or None,
        mask_orientation=cast("MaskOrientation | None", mask_orientation and mask_orientation.value),
        backgrounds=backgrounds,
        size=flags.size,
        reading=reading,
        independent=independent,
    )
    flags.prepare(source)
