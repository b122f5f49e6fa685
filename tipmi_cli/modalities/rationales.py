"""A mediator that quotes its text marks a part of it, as a mask marks a part of an image."""

import ast
import operator
import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import pairwise, zip_longest

import numpy as np

from tipmi_cli.errors import UserError
from tipmi_cli.tables.problems import attempt

WORD = re.compile(r"\w+")
QUOTED = 0.95
"""The share of a rationale's words that are in its text. A summary has about half."""
SAMPLE = 500
CONTEXT = "_"
"""Stands for each word outside the spans, so that a marked word keeps its place among its copies."""
PAIR = re.compile(r"(\d{1,9})\s*[-\u2013:,]\s*(\d{1,9})")
TRAILING_SPACES = 4


def holds_spans(cell: str) -> bool:
    """For guessing. A bare `12-30` could be a range of ages."""
    return cell.startswith(("[[", "[(", "[{", "[]")) and isinstance(attempt(_spans, cell), list)


def _spans(cell: str) -> list[tuple[int, int]]:
    try:
        if cell.startswith("["):
            listed = ast.literal_eval(re.sub(r"\b(null|true|false)\b", "None", cell))
            listed = [listed] if listed and isinstance(listed[0], int) else listed
            pairs = [(it["start"], it["end"]) if isinstance(it, dict) else it[:2] for it in listed]
            return [(operator.index(start), operator.index(end)) for start, end in pairs]
        if not PAIR.sub("", cell).strip(" ;,|()"):
            return [(int(start), int(end)) for start, end in PAIR.findall(cell)]
    except ValueError, TypeError, KeyError, SyntaxError, RecursionError, MemoryError:
        pass
    raise UserError(f"{cell[:40]!r} is no list of spans, such as 4-11; 20-26 or [[4, 11], [20, 26]].")


def marked(text: str, cell: str) -> tuple[str, str]:
    """The words that the spans touch, as a quotation and among `CONTEXT`. A span's end is the first place past it."""
    inside = np.zeros(len(text), bool)
    for start, end in _spans(cell):
        if not 0 <= start < min(end, len(text)) or end > len(text) + TRAILING_SPACES:
            raise UserError(f"the span from {start} to {end} does not lie in its text, of {len(text):,} characters.")
        inside[start:end] = True
    marks = " ".join(word[0] if inside[word.start() : word.end()].any() else CONTEXT for word in WORD.finditer(text))
    return " ... ".join(pieces(text, marks)[1::2]), marks


def are_rationales(texts: Sequence[str], mediators: Sequence[str]) -> bool:
    pairs = [pair for pair in zip(texts, mediators, strict=True) if pair[1]]
    found = [
        word in own
        for text, mediator in pairs[:: len(pairs) // SAMPLE + 1]
        for own in [set(WORD.findall(text.lower()))]
        for word in WORD.findall(mediator.lower())
    ]
    return bool(found) and sum(found) >= QUOTED * len(found)


def pieces(text: str, rationale: str) -> list[str]:
    """The text in parts that are by turns context and rationale, with context, perhaps empty, at both ends."""
    words = list(WORD.finditer(text))
    own, quoted = [word[0].lower() for word in words], [word.lower() for word in WORD.findall(rationale)]
    if len(own) == len(quoted) and CONTEXT in quoted:
        blocks = np.flatnonzero(np.diff(np.equal(own, quoted), prepend=False, append=False)).reshape(-1, 2).tolist()
    else:
        found = SequenceMatcher(None, own, quoted, False).get_matching_blocks()[:-1]
        blocks = [(start, start + count) for start, _, count in found]
    cuts = [cut for start, end in blocks for cut in (words[start].start(), words[end - 1].end())]
    return [text[first:last] for first, last in pairwise([0, *cuts, len(text)])]


def in_context(own: list[str], donor: list[str]) -> str:
    """One text's rationale in the places of another's. Both are `pieces`."""
    quotes, context = own[1::2], donor[::2]
    gaps = max(1, len(context) - 1)
    filled = [*quotes[: gaps - 1], ", ".join(quotes[gaps - 1 :])]
    return " ".join(" ".join(map(" ".join, zip_longest(context, filled, fillvalue=""))).split())


def on_other_contexts(texts: Sequence[str], rationales: Sequence[str]) -> list[str]:
    """Each on the context of the one before it."""
    parts = list(map(pieces, texts, rationales, strict=True))
    return [in_context(own, parts[at - 1]) for at, own in enumerate(parts)]
