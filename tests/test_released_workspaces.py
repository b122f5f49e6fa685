"""Each folder in workspaces/ has made-up data, and the workspace that a release wrote from it with `commands.txt`."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

RELEASED = sorted(Path(__file__).with_name("workspaces").iterdir())


@pytest.mark.parametrize("released", RELEASED, ids=lambda path: path.name)
def test_a_released_workspace_is_kept_whole_and_gives_the_same_scores(tipmi, tmp_path, monkeypatch, released):
    shutil.copytree(released, tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("TIPMI_WORK", "workspace")

    def written():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("manifest.json")}

    before = written()
    for command in Path("commands.txt").read_text().splitlines():
        said = tipmi(*command.split()).err
        assert "is up to date" in said or "is kept, but an earlier version" in said
    assert written() == before
    artifacts = json.loads(tipmi("inspect", "--json").out)["artifacts"]
    assert {it["name"] for it in artifacts if it["status"] != "ok"} <= {"mcpm", "scpm", "dfr", "tipmi-plus"}

    shutil.rmtree("workspace/scores")
    tipmi("evaluate", "--precision", "fp32", "--resamples", 0)
    old, new = (pd.read_parquet(root / "workspace/evaluation/predictions.parquet") for root in (released, tmp_path))
    pd.testing.assert_frame_equal(new, old, atol=1e-5)

    columns = ["--input", "scan"] * (tmp_path / "scans").exists()
    tipmi("predict", old["run"][0], "--table", "study.csv", *columns, "--out", "out.csv", "--precision", "fp32")
    predicted = pd.read_csv("out.csv")["p_yes"].to_numpy()
    unpainted = old[(old["run"] == old["run"][0]) & ((old["v1"] == 0) | (not columns))]
    assert predicted[unpainted["id"].astype(int) - (not columns)] == pytest.approx(unpainted["score"], abs=1e-5)
