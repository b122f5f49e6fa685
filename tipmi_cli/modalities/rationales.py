"""A mediator that quotes its text marks a part of it, as a mask marks a part of an image."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import pairwise, zip_longest

WORD = re.compile(r"\w+")
QUOTED = 0.95
"""The share of a rationale's words that are in its text. A summary has about half."""
SAMPLE = 500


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
    matcher = SequenceMatcher(None, [word[0].lower() for word in words], WORD.findall(rationale.lower()), False)
    cuts: list[int] = []
    for start, _, count in matcher.get_matching_blocks()[:-1]:
        cuts += [words[start].start(), words[start + count - 1].end()]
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
