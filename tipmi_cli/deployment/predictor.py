"""A run, ready to score raw inputs: what `tipmi predict` and `tipmi_cli.load_run` share."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tipmi_cli.artifacts.manifest import open_artifact
from tipmi_cli.data.values import Images, Numbers, Texts, Values
from tipmi_cli.deployment.inputs import Inputs, decoder, from_paths, from_table
from tipmi_cli.errors import Failure, UserError, some
from tipmi_cli.evaluation.admission import Entry
from tipmi_cli.methods import runs
from tipmi_cli.models.compute import Compute
from tipmi_cli.models.image import SCORING_PIXELS
from tipmi_cli.parallel import cpu_count, in_threads
from tipmi_cli.progress import say, track
from tipmi_cli.sources.cells import as_cells
from tipmi_cli.sources.problems import Problems, attempt
from tipmi_cli.sources.tables import find_column, read_table
from tipmi_cli.training.compute import choose_compute

CHUNK_PIXELS = 1 << 21
CHUNK_FILMS = 8
CHUNK_ROWS = 4096
MAX_DECODERS = 16


def open_run(path: Path) -> runs.Run:
    """A stale run still works, since it needs nothing but its folder; its user should know all the same."""
    run = runs.Run(path, open_artifact(path, "run"))
    home = Entry(path.name, path, run.manifest).home
    if home and (reason := runs.why_stale(run.manifest, home)):
        say(f"Warning: the run {path} is stale: {reason}. Using it as it was trained.")
    return run


def load_run(path: str | os.PathLike[str], device: str = "auto", precision: str = "auto") -> Predictor:
    """Open a run's folder, such as `tipmi-work/runs/tipmi`. Nothing else is needed, and nothing is downloaded."""
    return Predictor(open_run(Path(path)), choose_compute(device, precision))


@dataclass(frozen=True)
class Predictor:
    """Results have the columns `input`, `prediction` and `p_<label>`, and for knee films `side`.

    Inputs that cannot be read raise one `UserError` that names them all. With `skip_bad` they keep their rows, with no
    prediction and the cause in a column `problem`.
    """

    run: runs.Run
    compute: Compute

    @property
    def classes(self) -> list[str]:
        return self.run.classes

    @property
    def threshold(self) -> float | None:
        """Of two classes, the second is predicted when its probability is at least this."""
        return self.run.threshold

    @property
    def kind(self) -> str:
        """What the run reads: image, text or numbers."""
        return self._described["kind"]

    def predict(self, inputs: Any, *, skip_bad: bool = False) -> pd.DataFrame:
        """Paths of images or their folders; texts as `str` and text files as `Path`; or a DataFrame of numbers."""
        if isinstance(inputs, pd.DataFrame):
            if self.kind != "numbers":
                raise UserError(f"This run reads {self.kind}s. Pass one column of the DataFrame.")
            return self._score(from_table(as_cells(inputs), (), Path(), self._described), "The table", skip_bad)
        items: list[Any] = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
        if self.kind == "text" and all(isinstance(item, str) for item in items):
            return self._score(Inputs(items, items), "The input", skip_bad)
        wanted = os.PathLike if self.kind == "text" else (str, os.PathLike)
        if not all(isinstance(item, wanted) for item in items):
            forms = {"image": "paths", "text": "only strings, or only Paths", "numbers": "a DataFrame"}
            raise UserError(f"This run reads {self.kind} inputs. Pass {forms[self.kind]}.")
        return self._score(from_paths([Path(item) for item in items], self._described), "The input", skip_bad)

    def predict_table(
        self,
        path: str | os.PathLike[str],
        columns: str | Sequence[str] = (),
        *,
        id: str | None = None,
        skip_bad: bool = False,
        encoding: str = "utf-8",
    ) -> pd.DataFrame:
        """`columns` hold the input; a run on numbers knows its own. The column `id` is copied to the result."""
        path, columns = Path(path), [columns] if isinstance(columns, str) else list(columns)
        needed = columns or self._described["preprocessing"].get("columns", [])
        table = read_table(path, needed + ([id] if id is not None else []), encoding.lower())
        ids = None if id is None else table[find_column(table, id)].to_numpy()
        return self._score(from_table(table, columns, path.parent, self._described), path, skip_bad, ids)

    @property
    def _described(self) -> dict[str, Any]:
        return self.run.manifest.details["input"]

    def _score(self, inputs: Inputs, where: object, skip_bad: bool, ids: np.ndarray | None = None) -> pd.DataFrame:
        problems = Problems(where, "Correct these, or pass --skip-bad to score the rest")
        # With a refusal certain, the rest is read only so that the message can name every bad input.
        doomed = not skip_bad and any(isinstance(raw, Path) and not os.path.exists(raw) for raw in inputs.raw)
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
                scores.append(self.run.probabilities(self._values(examples), self.compute))
        if not skip_bad:
            problems.refuse()

        found = pd.DataFrame(lines, columns=["at", "side", "problem"])
        scored, probabilities = found.index[found["problem"] == ""], np.concatenate(scores)
        if len(broken := scored[~np.isfinite(probabilities).all(axis=1)]):
            names = some(inputs.names[at][:60] for at in found["at"][broken])
            raise Failure(f"The scores of {names} are not finite. Check their values, or try --precision fp32.")
        result = pd.DataFrame(probabilities, scored, [f"p_{name}" for name in self.classes])
        result.insert(
            0, "prediction", np.array(self.classes)[runs.decide(probabilities, self.threshold, self.run.offsets)]
        )
        result = result.reindex(found.index)
        result.insert(0, "input", [inputs.names[at] for at in found["at"]])
        if ids is not None:
            result["id"] = ids[found["at"]]
        return result.join(found[["side"] * self._reads_films + ["problem"] * skip_bad])

    @property
    def _reads_films(self) -> bool:
        return self._described["preprocessing"]["reader"] == "knee-film"

    def _decoded(self, inputs: Inputs) -> Iterator[list[tuple[int, Any]]]:
        """Threads decode the next few chunks while this one is scored."""
        decode, step = decoder(self._described), self._chunk_length()

        def read(start: int) -> list[tuple[int, Any]]:
            part: Iterable[tuple[int, Any]] = enumerate(inputs.raw[start : start + step], start)
            return [(at, raw if isinstance(raw, UserError) else attempt(decode, raw)) for at, raw in part]

        starts = range(0, len(inputs.raw), step)
        chunks = in_threads(read, starts, min(cpu_count(), MAX_DECODERS))
        return track(chunks, "Predicting batches", len(starts)) if len(starts) > 1 else chunks

    def _chunk_length(self) -> int:
        """For images a whole number of scoring batches, so that the network meets few shapes."""
        if self.kind != "image" or self._reads_films:
            return CHUNK_FILMS if self._reads_films else CHUNK_ROWS
        pixels = SCORING_PIXELS[self.compute.device.type]
        return max(2, pixels // self._described["preprocessing"]["size"] ** 2) * max(1, CHUNK_PIXELS // pixels)

    def _values(self, examples: list[Any]) -> Values:
        if self.kind == "text":
            return Texts(examples)
        return Images.of(np.stack(examples)) if self.kind == "image" else Numbers(np.stack(examples))
