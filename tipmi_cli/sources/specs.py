"""The options of each source of `prepare`."""

import re
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any, Literal

from pydantic import Field

from tipmi_cli.data.spec import PrepareSpec, Probability
from tipmi_cli.errors import UserError
from tipmi_cli.spec import ComputeSpec, Listed, NameOrPath, Names, Table, flag, option

COLUMNS = "COL[,COL...]"
OF_A_TABLE: tuple[str, ...] = ("table", "input", "label", "mediator", "id", "group", "split", "hold_out")
OF_A_TABLE += ("shortcut_column", "input_kind", "mediator_kind", "encoding")


def a_folder(help: str, default: Any = None) -> Any:
    return option(help, default, metavar="DIR", identity=False)


class CustomSpec(PrepareSpec):
    """Your own table of images, text or numbers. Images are stored at 224 px unless --size is given."""

    command = "prepare custom"
    reader = "sources.custom:custom_source"

    table: Table | None = option(
        "CSV, TSV, xlsx, Parquet, JSON Lines or a saved dataset. Paths in it are relative to it.",
        metavar="FILE",
        identity=False,
    )
    folder: Path | None = a_folder("Or a folder of images for each class, perhaps under train/, val/ and test/.")
    masks: Path | None = option(
        "Masks, or files of COCO, LabelMe, VOC or YOLO, matched by name.", metavar="DIR|FILE", identity=False
    )
    objects: Names | None = option("The annotated objects that count; all by default.", metavar="NAME[,NAME...]")
    run_order: Literal["columns", "rows"] | None = option("How cells of run lengths number the pixels.")
    input: Names = option("What the model sees: image paths, text or numbers.", [], metavar=COLUMNS)
    label: Names = option("What to predict. Several columns make a multi-label task.", [], metavar=COLUMNS)
    target: Literal["classes", "ordinal", "number"] = option("What one --label holds.", "classes")
    grades: Names | None = option("With --target ordinal: the grades, from the lowest.", metavar="NAME[,NAME...]")
    gaps: Names | None = option("Values of --label that mean 'not known'.", metavar="VALUE[,VALUE...]")
    mediator: Names = option("What the teachers see: images, masks, text or numbers.", [], metavar=COLUMNS)
    id: str | None = option("Unique names; else file names or a count.", metavar="COL")
    group: str | None = option("Rows that are never split, such as a patient's; or none.", metavar="COL")
    split: str | None = option("Your own split: train, val or test.", metavar="COL")
    hold_out: str | None = option("Make one site the test set.", metavar="COL=VALUE")
    test_fold: str | None = option("Test on fold K of N, counting from 0.", metavar="K/N", identity=False)
    positive: str | None = option("The positive class, set against the rest.", metavar="VALUE")
    shortcut_column: Names = option("Observed shortcuts, such as the hospital.", [], metavar=COLUMNS)
    input_kind: Literal["image", "text", "numbers"] | None = option("Overrule the guess.")
    mediator_kind: Literal["image", "mask", "text", "spans", "numbers"] | None = option("Overrule the guess.")
    numbers: Names = option("Read these columns as numbers.", [], metavar=COLUMNS)
    categories: Names = option("Read these columns as categories.", [], metavar=COLUMNS)
    decimal: Literal["point", "comma"] | None = option("The decimal mark, where it is unclear.")
    match_case: bool = option("Values in another letter case are different.", False)
    encoding: str = option("The table's text encoding, such as cp1252 or utf-16.", "utf-8", metavar="NAME")
    fit: Literal["pad", "crop", "stretch"] | None = option("How images become square; pad by default.", identity=False)
    scale: Annotated[list[float], Field(min_length=2, max_length=2), Listed] | None = option(
        "The values of deep images that become black and white.", metavar="LOW,HIGH"
    )
    mask_values: Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=1), Listed] | None = option(
        "The values of a label map that count as the object.", metavar="N[,N...]"
    )
    mask_orientation: Literal["upright", "stored"] | None = option(
        "What masks were drawn on, where EXIF turns a photo."
    )
    backgrounds: Path | None = a_folder("Two subfolders of scenery, for --shortcuts background.")

    @property
    def fold(self) -> tuple[int, int] | None:
        match = re.fullmatch(r"\s*(\d{1,4})\s*/\s*(\d{1,4})\s*", self.test_fold or "")
        return (int(match[1]), int(match[2])) if match and max(1, int(match[1])) < int(match[2]) else None

    def check(self) -> None:
        if ("background" in self.injected()) != (self.backgrounds is not None):
            raise UserError("--shortcuts background and --backgrounds DIR go together. Pass both or neither.")
        if self.hold_out is not None and not all(map(str.strip, self.hold_out.partition("="))):
            raise UserError(f"--hold-out takes COL=VALUE, such as hospital=north, not {self.hold_out!r}.")
        if len(choosing := [flag(it) for it in ("split", "hold_out", "test_fold") if getattr(self, it)]) > 1:
            raise UserError(f"{choosing[0]} and {choosing[1]} both choose the test rows. Pass one of them.")
        if self.test_fold is not None and not self.fold:
            raise UserError(f"--test-fold takes K/N, with K from 0 to N - 1, such as 0/5, not {self.test_fold!r}.")
        if self.folder is None:
            if lacking := [flag(it) for it in ("table", "input", "label") if it not in self.given]:
                raise UserError(f"{self.command} needs {' and '.join(lacking)}, or else --folder.")
        elif idle := [flag(it) for it in OF_A_TABLE if it in self.given]:
            raise UserError(f"{idle[0]} describes a table, and --folder has none: leave it out.")
        if self.target != "classes" and len(self.label) > 1:
            raise UserError(f"--target {self.target} takes one --label. Several make a task of present and absent.")
        if self.target != "classes" and self.positive is not None:
            raise UserError(f"--target {self.target} has no positive class: leave --positive out.")
        if self.grades and self.target != "ordinal":
            raise UserError("--grades goes with --target ordinal.")
        if self.scale and self.scale[0] >= self.scale[1]:
            raise UserError("--scale takes the value for black, then a higher one for white.")


class DigitsSpec(PrepareSpec):
    """Handwritten digits on two kinds of background, with squares. Needs no download."""

    command = "prepare digits"
    reader = "sources.digits:digits_source"


class KoaSpec(PrepareSpec):
    """Knee X-rays from the Osteoarthritis Initiative, with joint space widths as the mediator."""

    command = "prepare koa"
    reader = "sources.koa.source:koa_source"

    oai_dir: Path = a_folder("The OAI image download: unpacked, still zipped, or a custom NDA package.", ...)
    tables_dir: Path | None = a_folder("The unzipped X-ray readings, if they are not under --oai-dir.")
    visit: str = option("A code or months: V00, V01, V03, ... or 0, 12, 24, 36, 48, 72, 96.", "V01")
    target: Literal["classes", "ordinal"] = option("Osteoarthritis against normal, or the five KL grades.", "classes")
    mediator_leak: Probability | None = option("Let the shortcut influence the mediator (appendix F.5).", metavar="P")


class WaterbirdsSpec(PrepareSpec):
    """Waterbirds and landbirds on backgrounds, with each bird's mask as the mediator."""

    command = "prepare waterbirds"
    reader = "sources.waterbirds.source:waterbirds_source"

    cub_dir: Path | None = a_folder("CUB_200_2011, with its segmentations inside or beside it.")
    backgrounds: Path | None = a_folder("land/ and water/, Makar et al.'s places_data, or Places365.")
    waterbirds_dir: Path | None = a_folder("The ready-made Waterbirds, with its splits. --cub-dir then adds the masks.")


class FoodSpec(PrepareSpec, ComputeSpec):
    """Amazon Fine Food Reviews, with a summary of each review as the mediator."""

    command = "prepare food"
    reader = "sources.food.source:food_source"

    reviews: NameOrPath = option(
        "Reviews.csv or finefoods.txt, compressed or not, or a `datasets` name or folder.",
        ...,
        metavar="FILE",
        identity=False,
    )
    count: int = option("How many distinct reviews to sample; all, if there are fewer.", 20_000, ge=2)
    task: Literal["sentiment", "helpful"] = option("Predict 4-5 stars, or helpful votes (no mediator).", "sentiment")
    summaries: Path | None = option("Ready summaries: columns id and summary.", metavar="FILE", identity=False)
    summarizer: NameOrPath | None = option("A chat or seq2seq model that writes the summaries.", metavar="MODEL")
    summary_tokens: int = option("The most tokens that the summarizer writes for a review.", 48, ge=1, le=512)
    batch_size: int = option("Reviews summarised at a time.", 16, ge=1)

    def check(self) -> None:
        if self.size is not None:
            raise UserError("--size is the side of an image, and reviews are text. To take fewer, pass --count.")
        if self.summarizer and self.summaries:
            raise UserError("Pass --summarizer to write summaries or --summaries to read them, not both.")
        if self.task == "helpful" and (self.summarizer or self.summaries):
            raise UserError("--task helpful has no mediator. Leave out --summarizer and --summaries.")
        for name in ("summary_tokens", "batch_size", "device", "precision"):
            if not self.summarizer and getattr(self, name) != FoodSpec.model_fields[name].default:
                raise UserError(f"{flag(name)} applies to --summarizer MODEL only.")

    def source(self) -> Any:
        """A summarizer is a network, which the source is handed ready."""
        summarizer = self.summarizer and resolve_name("tipmi_cli.models.summarizer:open_summarizer")(self)
        return resolve_name(f"tipmi_cli.{self.reader}")(self, summarizer or self.summaries)


SOURCES: dict[str, type[PrepareSpec]] = {
    spec.command.removeprefix("prepare "): spec for spec in (CustomSpec, DigitsSpec, KoaSpec, WaterbirdsSpec, FoodSpec)
}


def source_spec(name: str) -> type[PrepareSpec]:
    if name not in SOURCES:
        raise UserError(f"The source {name} is none of {', '.join(SOURCES)}.")
    return SOURCES[name]
