"""`import`: a model from elsewhere, or a table of its scores, as a run for `evaluate` and `audit`."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tipmi_cli.data.dataset import Dataset
from tipmi_cli.data.graph import Graph
from tipmi_cli.deployment.specs import ImportSpec
from tipmi_cli.errors import UserError, some
from tipmi_cli.methods.imported import METHOD, MODEL_FOLDER, SCORES_FILE, Imported, originals_of
from tipmi_cli.methods.runs import SEEN_FILE, Run, read_run
from tipmi_cli.models.compute import choose_compute
from tipmi_cli.models.hub import DESCRIPTIONS
from tipmi_cli.models.imported import ONNX_FILE, TOKENIZER_FILE, need_onnx
from tipmi_cli.models.loading import reading
from tipmi_cli.progress import say, warn
from tipmi_cli.spec import flag
from tipmi_cli.store.artifact import Artifact
from tipmi_cli.store.fingerprints import bytes_digest, file_digest, fingerprint
from tipmi_cli.store.workspace import Workspace
from tipmi_cli.tables.cells import find_value, plain
from tipmi_cli.tables.files import read_table
from tipmi_cli.tables.numerals import read_measurements
from tipmi_cli.tables.problems import Problems
from tipmi_cli.tables.records import find_column
from tipmi_cli.targets.base import METRICS

PICKLED = (".pt", ".pth", ".bin", ".pkl", ".pickle", ".ckpt", ".joblib")


def import_run(spec: ImportSpec) -> Run:
    dataset, file = Graph(workspace := Workspace(spec.work)).open_dataset(), spec.file
    files = _model_files(file) if isinstance(file, Path) else []
    if not files and (idle := spec.given.keys() & {"classes", "pixels"}):
        raise UserError(f"{flag(min(idle))} describes a model, and this is a table of scores: leave it out.")
    if files and "encoding" in spec.given:
        raise UserError("--encoding describes a table of scores, and this is a model: leave it out.")
    table = None if files else _read_scores(file, spec.encoding.lower(), dataset)
    content = fingerprint(list(map(file_digest, files))) if table is None else bytes_digest(table.to_csv().encode())
    settings = {"method": METHOD, "classes": spec.classes, "pixels": spec.pixels, "sensitivity": None}
    inputs = {"dataset": dataset.fingerprint, "imported_file": content}
    artifact = Artifact(workspace.run(spec.name), "run", settings, inputs, "another NAME")

    def make(folder: Path, _scratch: Path) -> dict[str, Any]:
        described = dataset.input | {"columns": dataset.manifest.settings.get("input")}
        details = {"method": METHOD, **dataset.target.details, "input": described, "pixels": spec.pixels}
        details |= {"model": getattr(file, "name", "scores"), "parameters": None, "train_rows": None, "teacher": None}
        val = dataset.select("val")
        dataset.examples[["input_digest"]].head(0).to_parquet(folder / SEEN_FILE, index=False)
        warn("tipmi cannot know which rows it was trained on. If it has met these, its figures flatter it.")
        if table is None:
            _copy_model(files, folder / MODEL_FOLDER)
            learnt, logits = _try_model(Imported(folder, details), spec, dataset)
            details |= learnt
        else:
            table.to_parquet(folder / SCORES_FILE)
            logits = table.reindex(dataset.rows["id"].iloc[val]).to_numpy()
            warn("Scores alone cannot show what a swapped context does, or how the model fares on another dataset.")
        return details | _validated(logits, dataset) | {"compute": {"device": "cpu"}}

    if not artifact.is_up_to_date(spec.force):
        artifact.build(make, spec.force)
        say(f"Wrote {artifact.path}. `tipmi audit {spec.name}` shows what it leans on.")
    return read_run(artifact.path)


def _model_files(path: Path) -> list[Path]:
    """None for a table."""
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    if path.suffix.lower() in (*PICKLED, ".safetensors") and path.is_file():
        raise UserError(
            f"{path} is bare or pickled weights, which cannot be run without code of yours. Import a timm or Hugging "
            "Face folder, an ONNX file, or a table of scores."
        )
    if path.is_dir():
        if not (path / "config.json").is_file():
            raise UserError(f"{path} has no config.json. Save the model in timm's or Hugging Face's layout.")
        return sorted({file for pattern in (*DESCRIPTIONS, "model*.safetensors") for file in path.glob(pattern)})
    if path.suffix.lower() != ".onnx":
        return []
    need_onnx("Importing an ONNX file")
    beside = [path.with_name(name) for name in (f"{path.name}.data", f"{path.name}_data", TOKENIZER_FILE)]
    return [path, *filter(Path.is_file, beside)]


def _copy_model(files: list[Path], folder: Path) -> None:
    folder.mkdir()
    if files[0].suffix.lower() == ".onnx":
        import onnx

        # Weights that lie in a file of their own are read in.
        with reading(files[0]):
            (folder / ONNX_FILE).write_bytes(onnx.load(files[0], "protobuf").SerializeToString())
        files = [file for file in files if file.name == TOKENIZER_FILE]
    for file in files:
        if file.stat().st_size:
            shutil.copyfile(file, folder / file.name)


def _try_model(run: Imported, spec: ImportSpec, dataset: Dataset) -> tuple[dict[str, Any], np.ndarray]:
    """What the manifest must say of its outputs, and its logits for the validation rows."""
    try:
        model = run.model
    except UserError as error:
        raise UserError(str(error).replace(str(run.path / MODEL_FOLDER), str(spec.file))) from None
    val, compute = dataset.select("val"), choose_compute(spec.device, "fp32")
    values, originals = dataset.inputs(val), originals_of(dataset, val)
    count = run.outputs(values.subset(np.arange(1)), compute).shape[1]
    order = _order(count, spec.classes or model.labels, dataset)
    outputs = run.outputs(values, compute, originals)
    if not np.isfinite(outputs).all():
        raise UserError(f"{spec.file} gives scores that are not finite for some validation rows.")
    facts: dict[str, Any] = {
        "order": order,
        "are_probabilities": bool(dataset.target.are_scores(outputs).all()),
        "parameters": model.parameters,
    }
    return facts, dataset.target.from_outputs(outputs, facts["are_probabilities"])[:, order]


def _order(count: int, labels: list[str] | None, dataset: Dataset) -> list[int]:
    """Each class's place among the outputs."""
    classes = dataset.target.output_names
    if count != len(classes) and not (count == 1 and dataset.target.positive):
        wanted = f"{len(classes)} classes" if dataset.target.has_classes else len(classes)
        raise UserError(f"The model has {count} outputs, and the dataset has {wanted}: {some(classes)}.")
    if len(classes) == 1:
        return [0]
    if labels is None and sorted(classes) == sorted(map(str, range(len(classes)))):
        labels = ["1"] if count == 1 else list(map(str, range(count)))
    named = [find_value(str(label), classes) for label in labels or ()]
    if len(named) != count or None in named or len(set(named)) < count:
        said = f"calls its outputs {some(labels, 12)}" if labels else "does not name its outputs"
        raise UserError(
            f"The model {said}, and the dataset's classes are {some(classes, 12)}. Pass --classes with the class of "
            f"{'its one output' if count == 1 else 'each output, in order'}."
        )
    named = [next(name for name in classes if name not in named), *named] if count == 1 else named
    return list(map(named.index, classes))


def _read_scores(file: Path | pd.DataFrame, encoding: str, dataset: Dataset) -> pd.DataFrame:
    """Logits by id. A split is there whole or not at all, so that no figure rests on a chosen part of it."""
    if injected := [it.name for it in dataset.shortcuts.values() if it.injected]:
        raise UserError(f"Scores cannot show what the injected {some(injected)} would do. Import the model itself.")
    table = read_table(file, ["id"], encoding)
    problems, ids = Problems(path := table.attrs["file"]), table[find_column(table, "id")]
    columns = _score_columns(table, dataset)
    scores = read_measurements(table[columns], problems, np.float64)
    rows, given = dataset.rows, dataset.rows["id"].isin(ids)
    needed = given.groupby(rows["split"]).transform("any") & (rows["split"] != "train")
    needed &= rows["scored"] | (rows["split"] != "test")
    # A score by itself is held only to its range.
    improper = ~np.all([dataset.target.are_scores(column[:, None]) for column in scores.T], axis=0)
    faults = {
        "repeats the ids": ids[ids.duplicated()],
        "has ids that the dataset lacks": ids[~ids.isin(dataset.all_examples["id"])],
        "has some validation or test rows, but not": rows["id"][needed & ~given],
        f"has no {'number' if dataset.target.outputs == 1 else 'probability from 0 to 1'} for": ids[improper],
        "has probabilities that do not sum to 1 for": ids[~improper & ~dataset.target.are_scores(scores)],
    }
    problems.refuse()
    if found := [f"{fault} {some(which)} ({len(which):,} in all)" for fault, which in faults.items() if len(which)]:
        raise UserError(
            f"{path} {'; '.join(found)}. It needs one row for each of the dataset's ids: {some(rows['id'], 3)}"
        )
    if not needed.any():
        raise UserError(f"{path} has only training rows. Add the validation rows, the test rows or both.")
    logits = pd.DataFrame(
        dataset.target.from_outputs(scores, True), ids.rename("id"), dataset.target.output_names
    ).sort_index()
    logits.attrs = {"dataset": dataset.fingerprint}
    return logits


def _score_columns(table: pd.DataFrame, dataset: Dataset) -> list[str]:
    if len(classes := dataset.target.output_names) == 1:
        return [find_column(table, "prediction")]
    named = {it: find_value(it[2:], classes) for it in table.columns if plain(it).startswith("p_")}
    if len(named) == len(classes) and set(named.values()) == set(classes):
        return sorted(named, key=lambda column: classes.index(named[column] or ""))
    if not named and dataset.target.positive and "score" in map(plain, table.columns):
        say(f"`score` is taken for the probability of {dataset.target.positive!r}.")
        return [find_column(table, "score")]
    either = f"`score`, the probability of {dataset.target.positive!r}, or " * bool(dataset.target.positive)
    raise UserError(
        f"{table.attrs['file']} needs {either}a column for each class: "
        f"{some(dataset.target.score_names, 12)}. Its columns are: {some(table.columns, 12)}."
    )


def _validated(logits: np.ndarray, dataset: Dataset) -> dict[str, Any]:
    """The decision rule and the validation figure. `logits` are NaN if a table has no validation rows."""
    target, (own, training) = dataset.target, (dataset.outcomes[dataset.select(it)] for it in ("val", "train"))
    if np.isnan(logits).any():
        if target.outputs > 1:
            warn("It has no validation rows to choose a threshold on, so the likeliest class is predicted.")
        return target.plain_decision | {"validation": {target.metric: None}}
    if (figure := target.figure(target.link(logits), own)) < 0.5 * (target.metric == "auroc"):
        remedy = "Check that the classes are not exchanged" if target.outputs > 1 else "Check its units"
        warn(f"Its validation {METRICS[target.metric]} is {figure:.3f}, which is below chance. {remedy}.")
    return target.choose_decision(logits, own, training, None) | {"validation": {target.metric: figure}}
