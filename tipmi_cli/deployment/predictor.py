"""`predict`, and a run that is ready to score raw inputs, which is what `tipmi_cli.load_run` gives."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tipmi_cli.data.graph import run_status
from tipmi_cli.deployment.specs import PredictSpec
from tipmi_cli.errors import Failure, UserError, explained, some
from tipmi_cli.methods import runs
from tipmi_cli.modalities.base import Inputs, Modality
from tipmi_cli.modalities.kinds import MODALITIES
from tipmi_cli.models.compute import Compute, choose_compute
from tipmi_cli.notebook import html_view
from tipmi_cli.parallel import cpu_count, in_threads
from tipmi_cli.progress import say, track, warn
from tipmi_cli.sources.food.text import Reviews
from tipmi_cli.sources.koa.films import KneeFilms
from tipmi_cli.store.workspace import Workspace
from tipmi_cli.store.writing import refuse_to_overwrite, write_csv
from tipmi_cli.tables.files import frame_cells, read_table
from tipmi_cli.tables.problems import Problems, attempt
from tipmi_cli.tables.records import find_column

MAX_DECODERS = 16
HEADER = re.compile(rb'input,prediction(,(p_[^,"\n]*|"p_([^"]|"")*"))*(,id)?(,side)?(,problem)?\r?\n')
READERS = MODALITIES | {"knee-film": KneeFilms(), "review": Reviews()}


def open_run(path: Path) -> runs.Run:
    """A stale run still works, since it needs nothing but its folder; its user should know all the same."""
    if (status := run_status(path)).status == "damaged":
        raise UserError(str(status))
    if (run := runs.read_run(path)).imported:
        raise UserError(f"{path} was imported, for `audit` and `evaluate`. To predict with it, use its own library.")
    status.show()
    return run


def reader_of(run: runs.Run) -> Modality:
    described = run.manifest.details["input"]
    return READERS[described["preprocessing"].get("reader", described["kind"])]


@explained()
def load_run(path: str | os.PathLike[str], device: str = "auto", precision: str = "auto") -> Predictor:
    """Open a run's folder, such as `tipmi-work/runs/tipmi`. Nothing else is needed, and nothing is downloaded."""
    return Predictor.of(open_run(Path(path)), device, precision)


@dataclass(frozen=True)
class Predictor:
    """Results have `input`, `prediction` and, unless that is a number, `p_<label>`; and for knee films `side`.

    Inputs that cannot be read raise one `UserError` that names them all. With `skip_bad` they keep their rows, with no
    prediction and the cause in a column `problem`.
    """

    run: runs.Run
    compute: Compute

    @staticmethod
    def of(run: runs.Run, device: str, precision: str) -> Predictor:
        return Predictor(run, choose_compute(device, precision, [run.manifest.details["model"]]))

    def __repr__(self) -> str:
        return f"<{self.run.manifest.details['method']} run in {self.path}>"

    def _repr_html_(self) -> str:
        details = self.run.manifest.details
        facts = {name: details[name] for name in ("method", "model", "parameters", "train_rows", "threshold")}
        table = pd.DataFrame([facts | {f"val_{name}": value for name, value in details["validation"].items()}])
        return html_view(f"Run in {self.path}", table.dropna(axis=1), self.warnings)

    @property
    def path(self) -> Path:
        return self.run.path

    @property
    def warnings(self) -> list[str]:
        return self.run.manifest.warnings

    @property
    def history(self) -> pd.DataFrame:
        """The losses of each epoch."""
        return pd.read_csv(self.path / "history.csv")

    @property
    def classes(self) -> list[str]:
        """Or the grades, the several labels, or the number's name."""
        return self.run.target.output_names

    @property
    def threshold(self) -> float | list[float] | None:
        """The positive class is predicted from this probability up. Several labels have one each."""
        return self.run.threshold

    @property
    def kind(self) -> str:
        """What the run reads: image, text or numbers."""
        return self._described["kind"]

    @explained()
    def predict(self, inputs: Any, *, skip_bad: bool = False) -> pd.DataFrame:
        """A DataFrame with the training columns; paths of images or folders; texts as `str`, text files as `Path`."""
        if isinstance(inputs, pd.DataFrame):
            return self.predict_table(inputs, self._described.get("columns") or (), skip_bad=skip_bad)
        items = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
        return self._score(self._reader.from_items(items), "The input", skip_bad)

    @explained()
    def predict_table(
        self,
        path: str | os.PathLike[str] | pd.DataFrame,
        columns: str | Sequence[str] = (),
        *,
        id: str | None = None,
        skip_bad: bool = False,
        encoding: str = "utf-8",
    ) -> pd.DataFrame:
        """`columns` hold the input; a run on numbers knows its own. The column `id` is copied to the result."""
        columns, preprocessing = (
            [columns] if isinstance(columns, str) else list(columns),
            self._described["preprocessing"],
        )
        if isinstance(path, pd.DataFrame):
            # Every row keeps its place and its index, so that the result can be set beside the frame.
            table = frame_cells(path, encoding)
        else:
            needed = columns or preprocessing.get("columns", [])
            table = read_table(Path(path), needed + ([id] if id is not None else []), encoding.lower())
        ids = None if id is None else table[find_column(table, id)].to_numpy()
        inputs = self._reader.from_table(table, columns, preprocessing)
        index = path.index if isinstance(path, pd.DataFrame) else None
        return self._score(inputs, table.attrs["file"], skip_bad, ids, index)

    @property
    def _reader(self) -> Modality:
        return reader_of(self.run)

    @property
    def _described(self) -> dict[str, Any]:
        return self.run.manifest.details["input"]

    def _score(
        self,
        inputs: Inputs,
        where: object,
        skip_bad: bool,
        ids: np.ndarray | None = None,
        index: pd.Index | None = None,
    ) -> pd.DataFrame:
        problems = Problems(where, "Correct these, or pass --skip-bad to score the rest")
        # With a refusal certain, the rest is read only so that the message can name every bad input.
        doomed = not skip_bad and any(isinstance(raw, Path) and not raw.exists() for raw in inputs.raw)
        lines: list[tuple[int, str, str]] = []
        scores = [np.empty((0, len(self.classes)))]
        for chunk in self._decoded(inputs):
            examples = []
            for at, found in chunk:
                if isinstance(found, UserError):
                    problems.add(inputs.rows[at] if inputs.rows else None, str(found))
                    lines.append((at, "", str(found)))
                    doomed = not skip_bad
                else:
                    lines += [(at, side, "") for side in found]
                    examples += found.values()
            if examples and not doomed:
                scores.append(self.run.probabilities(self._reader.stack(examples), self.compute))
        if not skip_bad:
            problems.refuse()

        found = pd.DataFrame(lines, columns=["at", "side", "problem"])
        scored, probabilities = found.index[found["problem"] == ""], np.concatenate(scores)
        if len(broken := scored[~np.isfinite(probabilities).all(axis=1)]):
            names = some(inputs.names[at][:60] for at in found["at"][broken])
            raise Failure(f"The scores of {names} are not finite. Check their values, or try --precision fp32.")
        columns = self.run.target.predictions(probabilities, self.run.decide(probabilities))
        result = pd.DataFrame(columns, scored).reindex(found.index)
        result.insert(0, "input", [inputs.names[at] for at in found["at"]])
        if ids is not None:
            result["id"] = ids[found["at"]]
        result = result.join(found[["side"] * self._reader.sided + ["problem"] * skip_bad])
        return result if index is None else result.set_axis(index[found["at"]])

    def _decoded(self, inputs: Inputs) -> Iterator[list[tuple[int, Any]]]:
        """Threads decode the next few chunks while this one is scored."""
        decode = partial(self._reader.decode, preprocessing=self._described["preprocessing"])
        step = self._reader.chunk_length(self._described["preprocessing"], self.compute.device.type)

        def read(start: int) -> list[tuple[int, Any]]:
            part: Iterable[tuple[int, Any]] = enumerate(inputs.raw[start : start + step], start)
            return [(at, raw if isinstance(raw, UserError) else attempt(decode, raw)) for at, raw in part]

        starts = range(0, len(inputs.raw), step)
        chunks = in_threads(read, starts, min(cpu_count(), MAX_DECODERS))
        return track(chunks, "Predicting batches", len(starts)) if len(starts) > 1 else chunks


def _holds_predictions(path: Path) -> bool:
    """With no column that its user has added."""
    with path.open("rb") as file:
        return bool(HEADER.match(file.read(2**20)))


def predict(spec: PredictSpec) -> pd.DataFrame:
    path, out = Workspace(spec.work).find_run(spec.run), spec.out
    refuse_to_overwrite(out, _holds_predictions, "pass another --out")
    predictor = load_run(path, spec.device, spec.precision)
    out.parent.mkdir(parents=True, exist_ok=True)
    if spec.table is None:
        result = predictor.predict(spec.inputs, skip_bad=spec.skip_bad)
    else:
        result = predictor.predict_table(
            spec.table, spec.input, id=spec.id, skip_bad=spec.skip_bad, encoding=spec.encoding
        )
    write_csv(result, out)
    counts = result["prediction"].value_counts()
    by_class = some((f"{name}: {count:,}" for name, count in counts.items()), 10)
    if result["prediction"].dtype.kind == "f":
        by_class = f"from {result['prediction'].min():.5g} to {result['prediction'].max():.5g}"
    say(f"Wrote {counts.sum():,} predictions to {out} ({by_class}), on {predictor.compute}.")
    if positive := predictor.run.target.positive:
        say(f"{positive} is predicted from a probability of {predictor.threshold:.3g}, the run's threshold.")
    if skipped := len(result) - counts.sum():
        warn(f"{skipped:,} inputs could not be read. Their rows have the cause in the column `problem`.")
    return result
