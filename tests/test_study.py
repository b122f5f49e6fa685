"""Studies from the command line, on tiny digits."""

import json
import shlex
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from own_data import write_study

from tipmi_cli.commands.app import run
from tipmi_cli.studies import job
from tipmi_cli.studies import study as studies
from tipmi_cli.studies.file import read_study
from tipmi_cli.studies.plan import plan

SOURCE = "sources: {digits: {prepare: {size: 16}}}\ntrain: {epochs: 1, precision: fp32}\nteach: {folds: 2, epochs: 1}\n"
FIVE_SETTINGS = """
settings:
  two: {shortcuts: [background, squares]}
  one: {shortcuts: background, correlation: 0.95}
  other: {shortcuts: squares}
  no-overlap: {shortcuts: background, correlation: 1.0}
  unconfounded: {shortcuts: background, correlation: 0.5}
"""
GRIDS = """
seeds: 2
keep: selected
settings:
  broken: {shortcuts: the-be}
  one: {shortcuts: background}
methods:
  l2: {lr: [1e-7, 3e-3], select: auroc}
  gdro: {lr: [3e-3, 1e-2, 1e30], select: worst-group-accuracy}
  sd: {lr: 1e-7}
"""


@pytest.fixture
def in_process(monkeypatch):
    """Runs the stages here and in order, sparing a worker's start, and lists them."""
    ran = []

    def run_stages(stages, work, jobs):
        ran.extend(stages)
        for stage in stages:
            work(stage)

    monkeypatch.setattr(studies, "run_locally", run_stages)
    return ran


def test_five_settings_share_one_source_and_one_set_of_teachers(tipmi, tmp_path, in_process):
    (tmp_path / "five.yaml").write_text(SOURCE + FIVE_SETTINGS + "methods: [tipmi]\nkeep: none")
    said = tipmi("study", "five.yaml").err
    work = tmp_path / "tipmi-work"
    assert len(list(work.glob("shared/sources/*"))) == 1 and len(list(work.glob("shared/teachers/*"))) == 2
    assert said.count("1 epochs at") == 2 + 5  # two folds, and a student for each setting
    assert pd.read_csv(work / "studies/five/summary.csv")["auroc_worst"].count() == 5
    assert not list(work.glob("workspaces/*/*/*/runs/*/*.safetensors"))
    assert "stages are up to date" in tipmi("study", "five.yaml").err


def test_selection_means_and_failures(tipmi, tmp_path):
    (tmp_path / "grids.yaml").write_text(SOURCE + GRIDS)
    message = tipmi("study", "grids.yaml", "--jobs", 2, status=1).err
    work = tmp_path / "tipmi-work"
    assert "failed: 4. Not run for want of them: 14." in message and "non-finite" in message
    assert str(work / "workspaces/digits/broken/seed-1/logs/prepare.log") in message

    runs = pd.read_csv(work / "studies/grids/runs.csv")
    rules = {"l2": "auroc", "sd": "balanced_auroc", "gdro": "worst_group_accuracy"}
    for row in runs.itertuples():
        workspace = work / f"workspaces/digits/one/seed-{row.seed}"
        grid = {
            path.name: json.loads((path / "manifest.json").read_text())
            for path in workspace.glob(f"runs/{row.method}*")
        }
        figures = {name: manifest["details"]["validation"][rules[row.method]] for name, manifest in grid.items()}
        assert figures[row.run] == max(figures.values())
        assert [path.parent.name for path in workspace.glob(f"runs/{row.method}*/*.safetensors")] == [row.run]
        own = pd.read_csv(workspace / "evaluation/summary.csv", index_col="run")
        assert row.auroc_worst == pytest.approx(own["auroc_worst"][row.run])
        assert "Starting from the L2 model" in (workspace / "logs/run-sd.log").read_text()
    first, second = runs.query("method == 'gdro'")["auroc_worst"]
    summary = pd.read_csv(work / "studies/grids/summary.csv", index_col="method").loc["gdro"]
    assert (summary["auroc_worst"], summary["auroc_worst_se"]) == pytest.approx(
        ((first + second) / 2, abs(first - second) / 2)
    )
    assert len(runs) == 6 and "did not finish" in (work / "studies/grids/report.html").read_text()


def test_a_rerun_does_only_what_is_missing_and_never_mixes_settings(tipmi, tmp_path, in_process):
    file, workspace = tmp_path / "grow.yaml", tmp_path / "tipmi-work/workspaces/digits/default/seed-0"
    file.write_text(SOURCE + "methods: [l2]")
    tipmi("study", file)
    file.write_text(SOURCE + "methods: [l2, gdro]")
    in_process.clear()
    tipmi("study", file)
    shutil.rmtree(workspace / "runs/l2")
    tipmi("study", file)
    assert [stage.name for stage in in_process] == ["run-gdro", "evaluate", "run-l2", "evaluate"]

    file.write_text(SOURCE + "methods: {l2: {epochs: 2}, gdro: }")
    assert "epochs was 1, now 2" in tipmi("study", file, status=1).err
    assert pd.read_csv("tipmi-work/studies/grow/summary.csv")["method"].tolist() == ["gdro"]
    tipmi("study", file, "--force")
    assert pd.read_csv("tipmi-work/studies/grow/summary.csv")["method"].tolist() == ["l2", "gdro"]


def test_the_dry_runs_commands_do_the_studys_work(tipmi, tmp_path, in_process):
    (tmp_path / "dry.yaml").write_text(SOURCE + "methods: {tipmi-nc: , mbm: {select: mediator}}")
    script = tipmi("study", "dry.yaml", "--dry-run", "--work", "my work").out
    assert "Size on disk" in script and not (tmp_path / "my work").exists()
    assert {run(shlex.split(line)[1:]) for line in script.splitlines() if line.startswith("tipmi ")} == {0}
    manifests = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("manifest.json")}
    tipmi("study", "dry.yaml", "--work", "my work")
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("manifest.json")} == manifests
    assert pd.read_csv("my work/studies/dry/selection.csv")["rule"].tolist() == ["balanced_auroc", "Dice"]


def test_a_changed_table_is_noticed(tipmi, tmp_path, in_process):
    (tmp_path / "data").mkdir()
    table = pd.DataFrame({"x": range(100), "y": ["a"] * 50 + ["b"] * 50})
    table.to_csv("data/table.csv")
    source = "sources: {own: {source: custom, prepare: {table: table.csv, input: x, label: y}}}\n"
    (tmp_path / "data/own.yaml").write_text(source + "methods: {l2: {epochs: 1}}")
    tipmi("study", "data/own.yaml")
    report = (tmp_path / "tipmi-work/studies/own/summary.csv").read_bytes()
    table.assign(x=-table["x"]).to_csv("data/table.csv")
    assert "is stale" in tipmi("study", "data/own.yaml", status=1).err
    assert (tmp_path / "tipmi-work/studies/own/summary.csv").read_bytes() == report
    tipmi("study", "data/own.yaml", "--force")


def write_sites():
    """A table whose column `b` gives away the site, and a grid from no penalty to a strong one."""
    random = np.random.default_rng(0)
    labels = np.arange(1500) % 2
    site = np.where(random.random(1500) < 0.9, labels, 1 - labels)
    columns = {"a": 1.2 * labels + random.normal(size=1500), "b": site + random.normal(0, 0.2, 1500)}
    pd.DataFrame(columns | {"m": columns["a"] + random.normal(0, 0.2, 1500), "y": labels, "site": site}).to_csv(
        "table.csv", index=False
    )
    Path("sites.yaml").write_text(
        "sources:\n  custom:\n"
        "    prepare: {table: table.csv, input: [a, b], mediator: m, label: y, shortcut-column: site}\n"
        "methods: {mcpm: {alpha: [0, 10], epochs: 10}, gdro: {epochs: 1}}"
    )


def chosen():
    return pd.read_csv("tipmi-work/studies/sites/selection.csv").query("selected")[["run", "rule"]].to_numpy().tolist()


def test_selection_balances_the_shortcuts_unless_a_run_lacks_that_figure(tipmi, tmp_path, in_process):
    write_sites()
    tipmi("study", "sites.yaml")
    assert chosen() == [["mcpm,alpha=10", "balanced_auroc"], ["gdro", "balanced_auroc"]]
    assert pd.read_csv("tipmi-work/studies/sites/summary.csv")["auroc_worst"][0] > 0.6
    assert "smallest_cell" in Path("tipmi-work/studies/sites/summary.md").read_text()

    for name in ("mcpm,alpha=0", "gdro"):
        file = tmp_path / "tipmi-work/workspaces/custom/default/seed-0/runs" / name / "manifest.json"
        manifest = json.loads(file.read_text())
        del manifest["details"]["validation"]["balanced_auroc"]
        file.write_text(json.dumps(manifest))
    tipmi("study", "sites.yaml")
    assert chosen() == [["mcpm,alpha=0", "auroc"], ["gdro", "worst_group_accuracy"]]


@pytest.mark.parametrize(("measure", "best"), [("MSE", 0.2), ("Dice", 0.8)])
def test_the_best_mediator_model_is_selected(monkeypatch, measure, best):
    grid = [Mock(rule="mediator", value=value) for value in (0.5, 0.2, 0.8)]
    monkeypatch.setattr(
        job,
        "_details",
        lambda run: {
            "classes": ["a", "b"],
            "mediator_quality": {"measure": measure, "value": run.value},
            "validation": {"auroc": 0.5},
        },
    )
    assert job.selected(grid).value == best


def test_the_papers_study_keeps_its_rules_and_image_sizes():
    file = Path(__file__).parents[1] / "examples/studies/paper.yaml"
    trials = [trial for trial in plan(*read_study(file), file, Path("work")) if trial.seed == 0]
    rules = {(method, grid[0].rule) for trial in trials for method, grid in trial.runs.items()}
    assert rules == {
        *((method, "auroc") for method in ("tipmi", "tipmi-nc", "l2", "sd", "mcpm")),
        *((method, "worst-group-accuracy") for method in ("gdro", "scpm", "irm")),
        *((method, "mediator") for method in ("mbm", "mbm-cf")),
    }
    small = {(trial.source, trial.setting) for trial in trials if trial.prepare.spec.size == 128}
    assert small == {("waterbirds", "one-shortcut"), ("waterbirds", "unconfounded")}
    assert sum(not trial.prepare.after for trial in trials if trial.source == "waterbirds") == 2


def test_a_missing_model_fails_before_any_stage(tipmi, tmp_path, in_process):
    (tmp_path / "big.yaml").write_text("sources: [digits]\nmethods: {l2: {model: nobody/absent}}")
    assert "tipmi fetch nobody/absent" in tipmi("study", "big.yaml", status=2).err
    assert "nobody/absent" in tipmi("fetch", "big.yaml", status=2).err and not in_process


def test_only_adds_to_the_report(tipmi, tmp_path, in_process):
    settings = "settings: {a: {shortcuts: squares}, b: {shortcuts: background}}\n"
    (tmp_path / "parts.yaml").write_text(SOURCE + settings + "methods: [l2, gdro, tipmi]")
    for only, reported in (("a,l2", "a l2"), ("a,gdro", "a l2 a gdro"), ("b,l2", "a l2 a gdro b l2")):
        tipmi("study", "parts.yaml", "--only", only)
        summary = pd.read_csv("tipmi-work/studies/parts/summary.csv")
        assert " ".join(summary["setting"] + " " + summary["method"]) == reported
    assert not list(tmp_path.rglob("teachers"))


def test_teachers_take_a_grid(tipmi, in_process):
    write_sites()
    source = Path("sites.yaml").read_text().partition("methods")[0]
    Path("sites.yaml").write_text(
        source + "teach: {folds: 2, lr: [1e-9, 1e-3], epochs: 3}\nmethods: {tipmi: {epochs: 3}}"
    )
    tipmi("study", "sites.yaml")
    runs = pd.read_csv("tipmi-work/studies/sites/selection.csv")
    assert runs["run"].str.endswith("1e-3").tolist() == runs["selected"].tolist() == [False, True]
    assert len(list(Path().glob("tipmi-work/shared/teachers/*"))) == 4


def test_a_file_added_to_a_sources_folder_is_noticed(tipmi, tmp_path, in_process):
    write_study(tmp_path)
    scans = sorted(tmp_path.glob("scans/*.jpg"))
    for number, scan in enumerate(scans[:12]):
        (tmp_path / f"scenes/{number % 2}").mkdir(parents=True, exist_ok=True)
        scan.copy_into(tmp_path / f"scenes/{number % 2}")
    columns = "table: study.csv, input: image, mediator: mask, label: finding, size: 16"
    Path("s.yaml").write_text(
        f"sources: {{custom: {{prepare: {{{columns}, shortcuts: background, backgrounds: scenes}}}}}}\n"
        "methods: {l2: {epochs: 1}}"
    )
    tipmi("study", "s.yaml")
    assert "stages are up to date" in tipmi("study", "s.yaml").err
    scans[-1].copy_into(tmp_path / "scenes/0")
    assert "--force" in tipmi("study", "s.yaml", status=1).err
    tipmi("study", "s.yaml", "--force")
    assert "stages are up to date" in tipmi("study", "s.yaml").err


def test_seeds_with_different_default_recipes_are_named(tipmi, in_process):
    write_sites()
    source = Path("sites.yaml").read_text().partition("methods")[0]
    Path("sites.yaml").write_text(source + "methods: {l2: {epochs: 1}}\nseeds: 2")
    assert "the seeds differ" not in tipmi("study", "sites.yaml").err
    file = Path("tipmi-work/workspaces/custom/default/seed-0/dataset/manifest.json")
    file.write_text(file.read_text().replace('"recipe": "standard"', '"recipe": "quick"'))
    assert "the seeds differ (recipe quick" in tipmi("study", "sites.yaml", "--force").err
