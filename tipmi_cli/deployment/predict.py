"""`predict`: a run's predictions for files, folders or a table, as a CSV file."""

import re
from collections.abc import Sequence
from pathlib import Path

from tipmi_cli.artifacts.csv_files import write_csv
from tipmi_cli.artifacts.outputs import refuse_to_overwrite
from tipmi_cli.deployment.predictor import load_run
from tipmi_cli.errors import some
from tipmi_cli.progress import say

HEADER = re.compile(rb'input,prediction(,(p_[^,"\n]*|"p_([^"]|"")*"))+(,id)?(,side)?(,problem)?\r?\n')


def predict(
    run: Path,
    out: Path,
    paths: Sequence[Path],
    table: Path | None,
    columns: Sequence[str],
    id: str | None,
    skip_bad: bool,
    device: str,
    precision: str,
    encoding: str,
) -> None:
    refuse_to_overwrite(out, _holds_predictions, "pass another --out")
    predictor = load_run(run, device, precision)
    out.parent.mkdir(parents=True, exist_ok=True)
    if table is None:
        result = predictor.predict(paths, skip_bad=skip_bad)
    else:
        result = predictor.predict_table(table, columns, id=id, skip_bad=skip_bad, encoding=encoding)
    write_csv(result, out)
    counts = result["prediction"].value_counts()
    by_class = some((f"{name}: {count:,}" for name, count in counts.items()), 10)
    say(f"Wrote {counts.sum():,} predictions to {out} ({by_class}), on {predictor.compute}.")
    if predictor.threshold is not None:
        say(
            f"{predictor.classes[1]} is predicted from a probability of {predictor.threshold:.3g}, the run's threshold."
        )
    if skipped := len(result) - counts.sum():
        say(f"Warning: {skipped:,} inputs could not be read. Their rows have the cause in the column `problem`.")


def _holds_predictions(path: Path) -> bool:
    """With no column that its user has added."""
    with path.open("rb") as file:
        return bool(HEADER.match(file.read(2**20)))
