"""Bad rows and files, gathered so that one message can report them all."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import groupby

from tipmi_cli.errors import UserError

SPELLED_OUT = 30


def attempt[**Arguments, Result](
    read: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> Result | UserError:
    """Return a refusal instead of raising it, so that the other files are still read."""
    try:
        return read(*args, **kwargs)
    except UserError as error:
        # A fresh error, because the traceback would keep the decoded pixels alive.
        return UserError(str(error))


def spans(rows: Iterable[int]) -> str:
    """Row numbers as in `rows 2, 5-9`."""
    ordered = sorted(set(rows))
    runs = [[row for _, row in run] for _, run in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0])]
    text = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"{'rows' if len(ordered) > 1 else 'row'} {text}"


class Problems:
    def __init__(self, where: object, remedy: str = "Correct or remove these and rerun") -> None:
        self.where = where
        self.remedy = remedy
        self._rows: dict[str, list[int]] = defaultdict(list)

    def __bool__(self) -> bool:
        return bool(self._rows)

    def add(self, row: int | None, message: str) -> None:
        self._rows[message] += [] if row is None else [row]

    def add_rows(self, rows: Iterable[int], message: str) -> None:
        for row in rows:
            self.add(row, message)

    def by_row(self) -> dict[int, str]:
        """One of the problems of each bad row."""
        return {row: message for message, rows in self._rows.items() for row in rows}

    def refuse(self) -> None:
        """Raise if there are any. Every bad row is named, and the first problems are spelled out."""
        if not self:
            return
        found = sorted(self._rows.items(), key=lambda item: min(item[1], default=0))
        lines = [f"{spans(rows)}: {message}" if rows else message for message, rows in found[:SPELLED_OUT]]
        if rest := found[SPELLED_OUT:]:
            rows = [row for _, rows in rest for row in rows]
            lines.append(f"and {len(rest):,} more" + (f", in {spans(rows)}" if rows else ""))
        raise UserError("\n  ".join([f"{self.where} has problems. {self.remedy}:", *lines]))
