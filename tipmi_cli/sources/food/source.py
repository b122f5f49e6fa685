"""Which reviews enter the dataset, and with which labels and mediators."""

from pathlib import Path
from typing import Any

import pandas as pd

from tipmi_cli.artifacts.fingerprints import bytes_digest
from tipmi_cli.data.examples import Examples, Modality, Source
from tipmi_cli.errors import UserError
from tipmi_cli.progress import say
from tipmi_cli.sources.food.helpful import label_helpful
from tipmi_cli.sources.food.reading import find_reviews, read_reviews
from tipmi_cli.sources.food.summaries import Summarizer, cached_summaries, read_summaries
from tipmi_cli.sources.food.text import clean_review

POSITIVE_STARS = 4
SUFFIX_TOKENS = 20
"""Veitch et al. 2021, appendix B.2.2."""
SENTIMENTS = ["negative", "positive"]


def food_source(
    location: str,
    count: int = 20_000,
    *,
    shorten: bool = False,
    summaries: Path | Summarizer | None = None,
    helpful: float | None = None,
) -> Source:
    """The sentiment task, or the helpful-votes task at the correlation `helpful`.

    `summaries` replaces the Summary column as the mediator. `shorten` keeps only the start of each review.
    """
    download = find_reviews(location)
    tokens = SUFFIX_TOKENS if shorten else None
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
        texts = Modality("text", list(sample["input"]), preprocessing)
        spare: dict[str, Any] = {"stars": [f"{stars:.0f}" for stars in sample["stars"]]}
        if helpful is not None:
            observed: dict[str, Any] = {"sentiment": [SENTIMENTS[side] for side in sample["positive"]]}
            return Examples(table, ["unhelpful", "helpful"], texts, observed=observed, spare=spare, notes=notes)
        mediators = _mediators(sample, summaries)
        if isinstance(summaries, Summarizer):
            notes["summarizer"] = summaries.name
        table = table.assign(has_mediator=[summary != "" for summary in mediators])
        return Examples(table, SENTIMENTS, texts, Modality("text", mediators), spare=spare, notes=notes)

    return Source(
        "food",
        {"count": count, "tokens": tokens, "mediator": mediator, "helpful_correlation": helpful},
        [*download.files, *([summaries] if isinstance(summaries, Path) else [])],
        decode,
        recipe="paper",
        shortcuts=("the-be", "a-to") if helpful is None else (),
        public=True,
        contents=summaries.fingerprint if isinstance(summaries, Summarizer) else "",
    )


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
