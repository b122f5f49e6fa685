"""The options of `predict`, `export` and `inspect`."""

from pathlib import Path
from typing import Any, Literal

from tipmi_cli.errors import UserError
from tipmi_cli.spec import ArtifactSpec, ComputeSpec, NameOrPath, Names, Spec, Table, option


def a_run() -> Any:
    return option("A run's name in the workspace, or its folder.", ..., positional=True, metavar="RUN")


class PredictSpec(ComputeSpec):
    """Score new inputs with a run. No mediator is needed."""

    command = "predict"
    stage = "deployment.predictor:predict"

    run: NameOrPath = a_run()
    inputs: list[Path] = option(
        "Images, knee films or text files, or folders of them.", [], positional=True, metavar="[INPUT]..."
    )
    out: Path = option("Where to write the predictions.", ..., metavar="FILE.csv")
    table: Table | None = option("Take the inputs from a table instead.", metavar="FILE")
    input: Names = option("The table's input. A run on numbers knows its own.", [], metavar="COL[,COL...]")
    id: str | None = option("Copy this column of the table to the output.", metavar="COL")
    skip_bad: bool = option("Mark unreadable inputs instead of stopping.", False)
    encoding: str = option("The table's text encoding, such as cp1252 or utf-16.", "utf-8", metavar="NAME")

    def check(self) -> None:
        if bool(self.inputs) == (self.table is not None):
            raise UserError("Give the inputs either as files and folders, or as --table FILE --input COL.")
        if self.table is None and self.given.keys() & {"input", "id", "encoding"}:
            raise UserError("--input, --id and --encoding describe a table. Pass --table FILE, or leave them out.")
        if self.out.suffix.lower() != ".csv":
            raise UserError(f"--out takes the name of a .csv file, not {self.out}.")
        if isinstance(self.table, Path) and self.table.resolve() == self.out.resolve():
            raise UserError(f"--out {self.out} would overwrite the table. Give another name.")


class ExportSpec(Spec):
    """Write a student or baseline as one ONNX file, and verify it with onnxruntime."""

    command = "export"
    stage = "deployment.export:export"

    run: NameOrPath = a_run()
    out: Path = option("Where to write the model.", ..., metavar="FILE.onnx")

    def check(self) -> None:
        if self.out.suffix.lower() != ".onnx":
            raise UserError(f"--out takes the name of an .onnx file, not {self.out}.")


class ImportSpec(ArtifactSpec):
    """Bring in your own model, or its scores, as a run for `audit` and `evaluate`."""

    command = "import"
    stage = "deployment.importing:import_run"

    name: str = option("The name to save it under.", ..., positional=True, metavar="NAME")
    file: Table = option(
        "A table of scores, an ONNX file, or a timm or Hugging Face classifier's folder.",
        ...,
        positional=True,
        metavar="FILE",
    )
    classes: Names | None = option("The class of each output, if the model does not say.", metavar="NAME[,NAME...]")
    pixels: Literal["imagenet", "0-1", "0-255"] | None = option("How an ONNX model of floats wants its pixels.")
    encoding: str = option("The table's text encoding, such as cp1252 or utf-16.", "utf-8", metavar="NAME")
    device: str = option("auto, cpu, cuda or cuda:N.", "auto")


class InspectSpec(Spec):
    """Show a workspace's artifacts, what is stale, its counts and its mediator coverage; draw a contact sheet."""

    command = "inspect"
    stage = "deployment.inspection:inspect"
    prints = True

    samples: Path | None = option("Write examples here, as the model sees them.", metavar="DIR")
    count: int | None = option("How many examples; 16 by default.", ge=1)
    by: Names = option("Also show the mediator's coverage by these columns.", [], metavar="COL[,COL]")
    json_: bool = option("Print the facts as JSON.", False)
