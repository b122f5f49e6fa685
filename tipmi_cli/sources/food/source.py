"""Which reviews enter the dataset, and with which labels and mediators."""

from bisect import bisect_left
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tipmi_cli.data.examples import Examples, Source
from tipmi_cli.data.painting import SUFFIX_TOKENS
from tipmi_cli.data.shortcuts import DEFAULT_CORRELATION
from tipmi_cli.errors import UserError, some
from tipmi_cli.modalities.base import Column
from tipmi_cli.progress import say
from tipmi_cli.sources.food.reading import find_reviews, read_reviews
from tipmi_cli.sources.food.summaries import Summarizer, cached_summaries, read_summaries
from tipmi_cli.sources.food.text import clean_review
from tipmi_cli.sources.specs import FoodSpec
from tipmi_cli.store.fingerprints import bytes_digest
from tipmi_cli.targets.classes import classes_of

POSITIVE_STARS = 4
SENTIMENTS = ["negative", "positive"]


def food_source(spec: FoodSpec, summaries: Path | Summarizer | None = None) -> Source:
    """`summaries` replaces the Summary column as the mediator."""
    helpful, count = _helpful_correlation(spec) if spec.task == "helpful" else None, spec.count
    if isinstance(summaries, Path) and not summaries.is_file():
        raise UserError(f"--summaries {summaries} is not a file.")
    download = find_reviews(spec.reviews)
    tokens = SUFFIX_TOKENS if "suffix" in spec.injected() else None
    if helpful is not None:
        mediator, needed = "none", ["votes"]
    elif summaries is None:
        mediator, needed = "column", ["summary"]
    else:
        mediator, needed = "file" if isinstance(summaries, Path) else "summarizer", []

    def decode(folder: Path, scratch: Path) -> Examples:
        reviews = read_reviews(download, scratch, needed)
        reviews["preferred"] = False
        if isinstance(summaries, Path):
            reviews["summary"] = read_summaries(summaries, reviews["id"])
            reviews["preferred"] = reviews["summary"].str.strip() != ""
        reviews, notes = _distinct(reviews, tokens)
        reviews["positive"] = reviews["stars"] >= POSITIVE_STARS
        if helpful is None:
            sample = reviews.assign(label=reviews["positive"].astype(int)).head(count)
        else:
            sample = label_helpful(reviews, helpful, count)
        sample = sample.sort_index()
        say(
            f"{notes['read']:,} reviews: {notes['incomplete']:,} incomplete, {notes['repeats']:,} repeats, "
            f"{len(sample):,} sampled from the other {len(reviews):,}."
        )
        table = sample[["id", "label"]]
        preprocessing = {"reader": "review"} | ({"tokens": tokens} if tokens else {})
        texts = Column("text", list(sample["input"]), preprocessing)
        spare: dict[str, Any] = {"stars": [f"{stars:.0f}" for stars in sample["stars"]]}
        if helpful is not None:
            observed: dict[str, Any] = {"sentiment": [SENTIMENTS[side] for side in sample["positive"]]}
            return Examples(
                table, classes_of(["unhelpful", "helpful"]), texts, observed=observed, spare=spare, notes=notes
            )
        mediators = _mediators(sample, summaries)
        if isinstance(summaries, Summarizer):
            notes["summarizer"] = summaries.name
        table = table.assign(has_mediator=[summary != "" for summary in mediators])
        return Examples(table, classes_of(SENTIMENTS), texts, Column("text", mediators), spare=spare, notes=notes)

    return Source(
        "food",
        {"count": count, "tokens": tokens, "mediator": mediator, "helpful_correlation": helpful},
        [*download.files, *([summaries] if isinstance(summaries, Path) else [])],
        decode,
        recipe="paper",
        shortcuts=("the-be", "a-to") if helpful is None else (),
        public=True,
        contents=summaries.fingerprint if isinstance(summaries, Summarizer) else "",
        tied=helpful is not None,
    )


def _helpful_correlation(spec: FoodSpec) -> float:
    correlation, *others = spec.correlation or [DEFAULT_CORRELATION]
    if others or not 0 < correlation < 1:
        raise UserError(
            f"--task helpful takes one --correlation above 0 and below 1, not {some(spec.correlation or ())}."
        )
    if spec.injected() and correlation != DEFAULT_CORRELATION:
        raise UserError(
            f"With --task helpful, injected shortcuts stay at {DEFAULT_CORRELATION}: drop --shortcuts or --correlation."
        )
    return correlation


def _distinct(reviews: pd.DataFrame, tokens: int | None) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The complete reviews, each text once, with the `preferred` ones first and otherwise in random order.

    The order is that of the texts' digests. It needs no seed, is the same for every download, and makes a small
    sample part of every larger one, so that cached summaries stay useful.
    """
    cleaned = reviews.assign(input=[clean_review(text, tokens) for text in reviews["text"]])
    complete = cleaned[cleaned["input"] != ""].dropna()
    if complete.empty:
        raise UserError(f"None of the {len(reviews):,} reviews has both a text and the numbers that this task needs.")
    distinct = (
        complete.assign(key=[bytes_digest(text.casefold().encode()) for text in complete["input"]])
        .sort_values(["preferred", "key"], ascending=[False, True], kind="stable")
        .drop_duplicates("key")
    )
    return distinct, {
        "read": len(reviews),
        "incomplete": len(reviews) - len(complete),
        "repeats": len(complete) - len(distinct),
    }


def _mediators(sample: pd.DataFrame, summaries: Path | Summarizer | None) -> list[str]:
    if isinstance(summaries, Summarizer):
        written = cached_summaries(summaries, [clean_review(text) for text in sample["text"]])
    else:
        written = list(sample["summary"])
    if summaries is None:
        say(
            "The mediator is the Summary column, a title that the reviewer wrote. The paper found many of these "
            "uninformative and used Llama-2-7b-chat's summaries: pass --summarizer MODEL or --summaries FILE for that."
        )
    mediators = [clean_review(summary) for summary in written]
    if not any(mediators):
        raise UserError("Every sampled review's summary is blank. Pass another --summarizer MODEL or --summaries FILE.")
    if "" in mediators:
        say(f"{mediators.count(''):,} of the sampled reviews have no summary; teachers will not train on them.")
    return mediators


def label_helpful(reviews: pd.DataFrame, correlation: float, count: int) -> pd.DataFrame:
    """The first `count` reviews that survive step 1, with P(helpful | positive) = P(not | negative) = `correlation`.

    `reviews` has `votes` and the boolean `positive`, and is in random order.
    """
    votes, positive = reviews["votes"].to_numpy(), reviews["positive"].to_numpy()
    targets = ((True, correlation), (False, 1 - correlation))
    random = np.random.default_rng(0)
    unvoted = random.permutation(np.flatnonzero(votes == 0))

    def sample(dropped: int) -> np.ndarray:
        return np.delete(np.arange(len(votes)), unvoted[:dropped])[:count]

    def has_enough_votes(dropped: int) -> bool:
        rows = sample(dropped)
        sides = [(votes[rows[positive[rows] == side]], share) for side, share in targets]
        return all(np.count_nonzero(side) > share * len(side) for side, share in sides)

    dropped = bisect_left(range(len(unvoted) + 1), True, key=has_enough_votes)
    if dropped > len(unvoted):
        raise UserError(
            "--task helpful needs both positive and negative reviews with helpful votes, and this sample lacks one "
            "kind. Pass more reviews or a larger --count."
        )
    rows = sample(dropped)
    labels = np.zeros(len(votes), dtype=int)
    for side, share in targets:
        # Steps 2-4 come to this: the most voted are helpful, and ties at the threshold are broken at random.
        shuffled = random.permutation(rows[positive[rows] == side])
        ranked = shuffled[np.argsort(-votes[shuffled], kind="stable")]
        labels[ranked[: int(share * len(ranked)) + 1]] = 1
    return reviews.assign(label=labels).iloc[rows]
