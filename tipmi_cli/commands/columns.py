"""Column names as options give them."""

import csv
from collections.abc import Sequence

from tipmi_cli.errors import UserError


def column_names(values: Sequence[str] | None, option: str) -> list[str]:
    """From `--option a,b` or `--option a --option b`. A name with a comma in it goes in double quotes."""
    records = csv.reader((" ".join(value.splitlines()) for value in values or ()), skipinitialspace=True)
    names = [name.strip() for record in records for name in record if name.strip()]
    if values and not names:
        raise UserError(f"{option} needs the name of a column.")
    return names
