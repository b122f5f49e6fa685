"""Failures that the command line reports as one message, without a traceback."""

from collections.abc import Iterable
from itertools import islice


class UserError(Exception):
    """A mistake in a file or an option. The message names it and the remedy; the exit status is 2."""


class Failure(Exception):
    """An expected failure that is not the user's mistake, such as a diverged run; the exit status is 1."""


def some(items: Iterable[object], limit: int = 5) -> str:
    """The first few items for a message, with an ellipsis if there are more."""
    first = [str(item) for item in islice(items, limit + 1)]
    return ", ".join(first[:limit]) + (", ..." if len(first) > limit else "")
