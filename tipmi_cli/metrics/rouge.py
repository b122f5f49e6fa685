"""ROUGE-1 (Lin 2004), without stemming."""

import re
from collections import Counter


def rouge_1(written: str, reference: str) -> float:
    """The F1 score of the words that two texts share."""
    first, second = (Counter(re.findall(r"\w+", text.casefold())) for text in (written, reference))
    return 2 * (first & second).total() / max(1, first.total() + second.total())
