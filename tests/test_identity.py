"""When an artifact is current, outdated or stale, and the warnings that travel with it."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from toy import prepare_toy, site

import tipmi_cli
from tipmi_cli.methods.runs import load_model
from tipmi_cli.methods.specs import BASELINES, BaselineSpec
from tipmi_cli.models.compute import choose_compute
from tipmi_cli.spec import option
from tipmi_cli.store import versions
from tipmi_cli.training.loop import Loop


@pytest.fixture
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "tipmi-work"


def statuses():
    return dict(tipmi_cli.inspect().artifacts[["name", "status"]].to_numpy())


def refuse_training(monkeypatch):
    monkeypatch.setattr(Loop, "run", lambda *_: pytest.fail("It trained."))


PINNED = {
    # The method's version, its last training loss and the spread of its scores, under this version of the loop.
    "loop": 1,
    "teacher": (1, 0.2643, 3.4038),
    "tipmi": (1, 0.3754, 4.4155),
    "tipmi-plus": (3, 0.3754, 3.3030),
    "mbm": (1, 0.2993, 4.8916),
    "mbm-cf": (1, 0.3001, 3.4985),
    "afr": (1, 0.2957, 3.2821),
    "dfr": (2, 0.2970, 2.6395),
    "gdro": (1, 0.2790, 4.2081),
    "irm": (1, 0.3491, 4.1382),
    "jtt": (1, 0.5455, 1.4215),
    "l2": (1, 0.2970, 4.7857),
    "mcpm": (2, 0.3858, 1.7166),
    "scpm": (2, 0.5912, 1.4333),
    "sd": (1, 0.1821, 5.6681),
}
COMMANDS = {"tipmi": "distill", "tipmi-plus": "distill --plus", "mbm": "mbm", "mbm-cf": "mbm --folds 2"}


def test_a_change_in_results_comes_with_a_new_version(tipmi, work):
    """If this fails, raise the version in `store/versions.py`, so that users learn that their runs are outdated."""
    dataset = prepare_toy(work, rows=400, sites={"site": site(0.8)})
    tipmi("teach", "--folds", 2, "--epochs", 4)
    folders = {"teacher": work / "teachers/default/fold-0"}
    for name, command in (COMMANDS | {name: f"baseline {name}" for name in BASELINES if name != "rrr"}).items():
        tipmi(*command.split(), "--epochs", 4)
        folders[name] = work / "runs" / name
    found = {"loop": versions.VERSIONS.get("loop", 1)}
    for name, folder in folders.items():
        logits = load_model(folder).logits(dataset.inputs(np.arange(100)), choose_compute("cpu"))
        loss = pd.read_csv(folder / "history.csv")["train_loss"].iloc[-1]
        found[name] = versions.VERSIONS.get(name, 1), float(loss), float(np.diff(logits).std())
    assert found == {name: pytest.approx(pinned, rel=2e-3) for name, pinned in PINNED.items()}


@pytest.mark.parametrize("changed", ["l2", "loop"])
def test_a_run_of_an_earlier_version_is_kept_named_and_retrained_on_request(tipmi, work, monkeypatch, changed):
    prepare_toy(work)
    for name in ("l2", "jtt"):
        tipmi("baseline", name, "--epochs", 1)
    monkeypatch.setitem(versions.VERSIONS, changed, 99)
    assert statuses() == {"dataset": "ok", "l2": "outdated", "jtt": "outdated" if changed == "loop" else "ok"}
    assert "is kept, but an earlier version" in tipmi("baseline", "l2", "--epochs", 1).err
    assert "l2 is outdated" in tipmi("evaluate", "--resamples", 0).err
    assert "Wrote" in tipmi("baseline", "l2", "--epochs", 1, "--force").err and statuses()["l2"] == "ok"


def test_another_revision_of_a_hub_model_is_noticed(tipmi, work, tmp_path, text_models, monkeypatch):
    repository = tmp_path / "cache/models--some--bert"
    for revision in ("a" * 40, "b" * 40):
        shutil.copytree(text_models["bert"], repository / "snapshots" / revision)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("a" * 40)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    prepare_toy(work, "text")
    tipmi("baseline", "l2", "--model", "some/bert", "--epochs", 1)
    assert statuses()["l2"] == "ok"
    (repository / "refs/main").write_text("b" * 40)
    assert "another revision of some/bert" in tipmi("baseline", "l2", "--model", "some/bert", "--epochs", 1).err


def test_a_new_option_counts_only_away_from_what_older_releases_implied(work):
    class Later(BaselineSpec):
        dropout: float = option("A new option.", 0.1, implied=0.0)

    prepare_toy(work)
    old = tipmi_cli.baseline("l2", epochs=1).run.manifest
    assert Later(method="l2", epochs=1, dropout=0).execute().manifest == old
    with pytest.raises(tipmi_cli.UserError, match=r"dropout was None, now 0\.1"):
        Later(method="l2", epochs=1).execute()


@pytest.mark.parametrize("method", ["l2", "dfr"])
def test_another_threshold_trains_nothing(tipmi, work, monkeypatch, method):
    prepare_toy(work, rows=400, sites={"site": site(0.6)})
    direct = tipmi_cli.baseline(method, epochs=2, sensitivity=1, name="direct").run.manifest.details
    (work / "runs/direct").rename("direct")
    first = tipmi_cli.baseline(method, epochs=2).threshold
    refuse_training(monkeypatch)
    for name in ("beside", method):
        again = tipmi_cli.baseline(method, epochs=2, sensitivity=1, name=name).run.manifest.details
        assert again["threshold"] == direct["threshold"] < first and again["validation"] == direct["validation"]


def test_warnings_are_shown_by_later_stages_inspect_and_the_report(tipmi, work):
    def leaking(examples):
        examples.mediator.values[:, 0] += 3 * (np.array(examples.observed["site"]) == "east")
        return examples

    prepare_toy(work, rows=600, sites={"site": site(0.8)}, edit=leaking)
    warning = "output depends on the shortcut"
    for command in ("teach --folds 2", "distill --epochs 1", "evaluate --resamples 0"):
        assert warning in tipmi(*command.split()).err, command
    assert warning in tipmi("inspect").out and warning in (work / "evaluation/report.html").read_text()
    copied = (work / "runs/tipmi").copy(Path("copied"))
    assert warning in " ".join(tipmi_cli.load_run(copied).warnings)


def test_a_stored_warning_names_no_patient(tipmi, work):
    pd.DataFrame({"x": range(200), "y": [0, 1] * 100, "who": ["Doe"] * 100 + list(range(100))}).to_csv("t.csv")
    assert "Doe" in tipmi("prepare", "custom", "--table=t.csv", "--input=x", "--label=y", "--group=who").err
    said = tipmi("baseline", "l2", "--epochs", 1).err
    assert "From the dataset: One group holds 50%" in said and "Doe" not in said


def test_a_model_that_nothing_would_load_is_refused(tipmi, work):
    prepare_toy(work, "image")
    refusal = tipmi("mbm", "--model", "no-such-model", "--mediator-model", "small-cnn", status=2).err
    assert "would not be used" in refusal
