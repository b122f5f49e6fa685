"""The options that describe a table."""

import csv
from collections.abc import Sequence
from typing import Annotated

from typer import Option

from tipmi_cli.errors import UserError

Encoding = Annotated[str, Option(metavar="NAME", help="The table's text encoding, such as cp1252 or utf-16.")]


def column_names(values: Sequence[str] | None, option: str) -> list[str]:
    """From `--option a,b` or `--option a --option b`. A name with a comma in it goes in double quotes."""
    records = csv.reader((" ".join(value.splitlines()) for value in values or ()), skipinitialspace=True)
    names = [name.strip() for record in records for name in record if name.strip()]
    if values and not names:
        raise UserError(f"{option} needs the name of a column.")
    return names
