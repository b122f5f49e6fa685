"""`tipmi prepare food`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from tipmi_cli.commands.options import Device, Precision, flattened
from tipmi_cli.commands.prepare.flags import PrepareFlags
from tipmi_cli.errors import UserError

if TYPE_CHECKING:
    from tipmi_cli.sources.food.summaries import Summarizer

BATCH_SIZE = 16
SUMMARY_TOKENS = 48
HELPFUL_CORRELATION = 0.9


class Task(StrEnum):
    sentiment = "sentiment"
    helpful = "helpful"


@flattened
def command(
    reviews: Annotated[
        str,
        Option(metavar="FILE", help="Reviews.csv or finefoods.txt, compressed or not, or a `datasets` name or folder."),
    ],
    flags: PrepareFlags,
    count: Annotated[int, Option(min=2, help="How many distinct reviews to sample; all, if there are fewer.")] = 20_000,
    task: Annotated[
        Task, Option(case_sensitive=False, help="Predict 4-5 stars, or helpful votes, which have no mediator.")
    ] = Task.sentiment,
    summaries: Annotated[
        Path | None,
        Option(exists=True, dir_okay=False, metavar="FILE", help="Ready summaries: columns id and summary."),
    ] = None,
    summarizer: Annotated[
        str | None, Option(metavar="MODEL", help="A Hugging Face chat or seq2seq model that writes the summaries.")
    ] = None,
    summary_tokens: Annotated[
        int, Option(min=1, max=512, help="The most tokens that the summarizer writes for a review.")
    ] = SUMMARY_TOKENS,
    batch_size: Annotated[int, Option(min=1, help="Reviews summarised at a time.")] = BATCH_SIZE,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Amazon Fine Food Reviews, with a summary of each review as the mediator."""
    if flags.size is not None:
        raise UserError("--size is the side of an image, and reviews are text. To take fewer reviews, pass --count.")
    if summarizer and summaries:
        raise UserError("Pass --summarizer to write summaries or --summaries to read them, not both.")
    if not summarizer and (summary_tokens, batch_size, device, precision) != (
        SUMMARY_TOKENS,
        BATCH_SIZE,
        "auto",
        "auto",
    ):
        raise UserError("--summary-tokens, --batch-size, --device and --precision apply to --summarizer MODEL only.")
    helpful = None
    if task is Task.helpful:
        if summarizer or summaries:
            raise UserError("--task helpful has no mediator. Leave out --summarizer and --summaries.")
        helpful, flags = _take_correlation(flags)

    from tipmi_cli.sources.food.source import food_source

    writer = None
    if summarizer:
        cache = (flags.shared or flags.work) / "summaries"
        writer = _summarizer(summarizer, cache, summary_tokens, batch_size, device, precision)
    shorten = "suffix" in (flags.shortcut_names() or ())
    flags.prepare(food_source(reviews, count, shorten=shorten, summaries=writer or summaries, helpful=helpful))


def _take_correlation(flags: PrepareFlags) -> tuple[float, PrepareFlags]:
    """The helpful labels are made to have the correlation, so the rows must not be subsampled to it again."""
    correlation, *others = flags.correlations() or [HELPFUL_CORRELATION]
    if others or not 0 < correlation < 1:
        raise UserError(f"--task helpful takes one --correlation above 0 and below 1, not {flags.correlation}.")
    if flags.shortcut_names() and correlation != HELPFUL_CORRELATION:
        raise UserError(
            f"With --task helpful, injected shortcuts stay at {HELPFUL_CORRELATION}: drop --shortcuts or --correlation."
        )
    return correlation, replace(flags, correlation=None)


def _summarizer(name: str, cache: Path, tokens: int, batch_size: int, device: str, precision: str) -> Summarizer:
    from tipmi_cli.models.hub import model_folder
    from tipmi_cli.models.summarizer import summarize, summarizer_fingerprint
    from tipmi_cli.sources.food.summaries import Summarizer
    from tipmi_cli.training.compute import choose_compute

    compute = choose_compute(device, precision)
    folder = model_folder(name)

    def write(reviews: Sequence[str]) -> Iterator[tuple[str, str]]:
        return summarize(reviews, folder, compute, batch_size, tokens)

    return Summarizer(name, summarizer_fingerprint(folder, tokens), write, cache)
