"""Runs the repeats and keeps them as the workspace's simulation."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from tipmi_cli.artifacts.artifact import Artifact
from tipmi_cli.artifacts.csv_files import write_csv
from tipmi_cli.parallel import in_threads
from tipmi_cli.progress import say, track
from tipmi_cli.simulation.generator import draw
from tipmi_cli.simulation.methods import rmse_by_method
from tipmi_cli.simulation.report import quartiles, write_figure
from tipmi_cli.simulation.ridge import Ridge

RESULTS = "results.csv"


def simulate(
    folder: Path,
    dims: Sequence[int],
    repeats: int,
    seed: int,
    kernel: str,
    weights: str,
    shift: str,
    force: bool = False,
) -> pd.DataFrame:
    """The columns `dims`, `repeat`, `method` and `rmse`. An interrupted run keeps its finished values of `dims`."""
    dims = sorted(set(dims))
    settings = {"dims": dims, "repeats": repeats, "seed": seed, "kernel": kernel, "weights": weights}
    settings |= {} if shift == "label" else {"shift": shift}
    artifact = Artifact(folder, "simulation", settings, inputs={}, elsewhere="--work")
    learner = partial(Ridge, scaled=kernel == "scaled")

    def run(redundant: int, repeat: int) -> list[dict[str, Any]]:
        errors = rmse_by_method(*draw(redundant, seed, repeat, weights, shift), learner)
        return [{"dims": redundant, "repeat": repeat, "method": name, "rmse": rmse} for name, rmse in errors.items()]

    def make(draft: Path, scratch: Path) -> dict[str, Any]:
        parts = {redundant: scratch / f"{redundant}.csv" for redundant in dims}
        for redundant, part in parts.items():
            if not part.exists():
                # The matrices are small, so cores do more on separate repeats than together on one.
                with threadpool_limits(1):
                    runs = track(in_threads(partial(run, redundant), range(repeats)), f"D = {redundant}", repeats)
                    write_csv(pd.DataFrame([row for rows in runs for row in rows]), part)
        results = pd.concat(map(pd.read_csv, parts.values()))
        write_csv(results, draft / RESULTS)
        write_figure(quartiles(results), draft / "figure")
        return {}

    finished = artifact.is_finished()
    artifact.build(make, force)
    say(f"{folder} is up to date." if finished else f"Wrote {RESULTS}, figure.png and figure.pdf in {folder}.")
    return pd.read_csv(folder / RESULTS)
