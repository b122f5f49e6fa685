"""Suspect swap for text: words that look like shortcuts are replaced by those of another text."""

import re
from collections.abc import Sequence

import numpy as np

from tipmi_cli.methods.plus.suspects import confirmed_suspects
from tipmi_cli.methods.training_data import TrainingData

WORD = r"\w+"
RAREST = 0.01
"""A word in a smaller share of the texts is not tested."""


def suspect_words(texts: Sequence[str], data: TrainingData, logits: np.ndarray) -> list[str]:
    from scipy.sparse import csr_array
    from sklearn.feature_extraction.text import CountVectorizer

    counter = CountVectorizer(token_pattern=WORD, binary=True, min_df=RAREST, dtype=np.float64)
    try:
        present = csr_array(counter.fit_transform(texts))
    except ValueError:  # no word is frequent enough
        return []
    return counter.get_feature_names_out()[confirmed_suspects(present, data, logits)].tolist()


def swap_words(texts: Sequence[str], words: list[str], random: np.random.Generator) -> list[str]:
    """Each text loses its own suspects and gains a random donor's, in the places they left or else at random."""
    suspect = re.compile(rf"\b(?:{'|'.join(map(re.escape, words))})\b", re.IGNORECASE)
    swapped = []
    for text, donor in zip(texts, random.permutation(len(texts)).tolist(), strict=True):
        gifts = suspect.findall(texts[donor])
        pieces = suspect.split(text)
        placed = [*gifts[: len(pieces) - 1], *[""] * len(pieces)]
        tokens = "".join(piece + gift for piece, gift in zip(pieces, placed, strict=False)).split()
        for gift in gifts[len(pieces) - 1 :]:
            tokens.insert(random.integers(len(tokens) + 1), gift)
        swapped.append(" ".join(tokens))
    return swapped
