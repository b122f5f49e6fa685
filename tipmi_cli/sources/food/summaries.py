"""The reviews' mediators: summaries from a file, or from a model by way of a cache."""

import json
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from tipmi_cli.errors import UserError, some
from tipmi_cli.progress import say, track
from tipmi_cli.store.fingerprints import bytes_digest
from tipmi_cli.tables.cells import blanked, whole_ids
from tipmi_cli.tables.files import read_table
from tipmi_cli.tables.records import find_column


@dataclass(frozen=True)
class Summarizer:
    name: str
    fingerprint: str
    """Covers the model's files and the way it is prompted."""
    write: Callable[[Sequence[str]], Iterator[tuple[str, str]]]
    """Yields each review with its summary, in any order."""
    cache: Path
    """Outlives any one dataset, and serves every summarizer."""


def read_summaries(path: Path, ids: pd.Series) -> pd.Series:
    """The summary of each of `ids` from a table with the columns `id` and `summary`, or "" if it has none."""
    table = read_table(path, required=("id", "summary"))
    keys = whole_ids(table[find_column(table, "id")])
    if keys.duplicated().any():
        raise UserError(f"{path} repeats the ids {some(keys[keys.duplicated()].unique())}. Keep one summary of each.")
    unknown = keys[~keys.isin(ids)]
    if len(unknown):
        raise UserError(
            f"{path} has ids that no review has: {some(map(repr, unknown))}. An id is the review's Id, or else its "
            "position in the reviews, counting from 1."
        )
    return ids.map(blanked(table[find_column(table, "summary")]).set_axis(keys)).fillna("")


def cached_summaries(summarizer: Summarizer, reviews: Sequence[str]) -> list[str]:
    """Summarise the reviews that the cache lacks, saving each summary as it arrives."""
    folder = summarizer.cache / summarizer.fingerprint
    known = _read_cache(folder)
    missing = [review for review in reviews if _key(review) not in known]
    say(f"Summaries by {summarizer.name}: {len(reviews) - len(missing):,} cached, {len(missing):,} to write.")
    if missing:
        folder.mkdir(parents=True, exist_ok=True)
        # A file for each process, since jobs may share the cache and appends are not atomic on cluster file systems.
        with (folder / f"{uuid.uuid4().hex}.jsonl").open("w", buffering=1) as file:
            for review, summary in track(summarizer.write(missing), "Summarising", len(missing)):
                known[_key(review)] = summary
                file.write(json.dumps({_key(review): summary}) + "\n")
    return [known[_key(review)] for review in reviews]


def _key(review: str) -> str:
    return bytes_digest(review.encode())


def _read_cache(folder: Path) -> dict[str, str]:
    known: dict[str, str] = {}
    for path in sorted(folder.glob("*.jsonl")):
        for line in path.read_bytes().splitlines():
            try:
                known |= json.loads(line)
            except ValueError:
                continue  # An interruption tore this line; its review is summarised again.
    return known
