"""No command costs users a file of their own or finished work, and damage is named and can be repaired."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from own_data import write_study

from tipmi_cli.commands.app import run

PREPARE = "prepare custom --table study.csv --input image --mediator mask --label finding --group patient --size 16"
TEACH, DISTILL, EVALUATE = "teach --folds 3 --epochs 1", "distill --epochs 1", "evaluate --resamples 0"
WORK = Path("tipmi-work")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("own")
    write_study(root)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        assert [run(command.split()) for command in (PREPARE, TEACH, DISTILL, EVALUATE)] == [0] * 4
    return root


@pytest.fixture
def do(tipmi, trained, tmp_path):
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    return lambda command, status=0: tipmi(*command.split(), status=status).err


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_predict_replaces_its_own_output_and_nothing_else(do):
    for _ in range(2):
        do("predict tipmi --table study.csv --input image --id id --skip-bad --out p.csv")
    pd.read_csv("p.csv").assign(checked="yes").to_csv("p.csv", index=False)
    before = contents()
    for out in ("study.csv", "p.csv"):
        assert "will not overwrite" in do(f"predict tipmi scans/000.jpg --out {out}", 2)
    assert contents() == before


def test_export_replaces_its_own_output_and_nothing_else(do):
    onnx = pytest.importorskip("onnx")
    for _ in range(2):
        do("export tipmi --out model.onnx")
    model = onnx.load("model.onnx")
    model.ClearField("metadata_props")
    for content in (model.SerializeToString(), b"notes"):
        Path("model.onnx").write_bytes(content)
        do("export tipmi --out model.onnx", 2)
        assert Path("model.onnx").read_bytes() == content


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("tipmi-work/evaluation/second/summary.csv", f"{EVALUATE} --name second"),
        ("tipmi-work/soft-labels/second.parquet", f"{TEACH} --name second"),
        ("tipmi-work/dataset/table.csv", f"{PREPARE} --seed 1 --force"),
        ("tipmi-work/runs/tipmi/config.json", "distill --epochs 2 --force"),
        ("tipmi-work/teachers/default/fold-2/notes/a.txt", "teach --folds 2 --epochs 1 --force"),
        ("tipmi-work/runs/l2/manifest.json", "baseline l2 --force"),
        ("seen/000.png", "inspect --samples seen --count 40"),
    ],
)
def test_a_users_file_is_never_lost(do, file, command):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Path(file).write_text('{"mine": true}')
    said = do(command, 2)
    assert "Move" in said and "elete" not in said and Path(file).read_text() == '{"mine": true}'


def test_evaluate_removes_only_the_figures_that_it_drew(do):
    (WORK / "evaluation/shifts.png").write_text("mine")
    do(EVALUATE)
    assert (WORK / "evaluation/shifts.png").read_text() == "mine"
    (WORK / "evaluation/shifts.png").unlink()
    for shortcuts, drawn in (("squares", True), ("none", False)):
        do(f"{PREPARE} --shortcuts {shortcuts} --force")
        do(f"{DISTILL} --force")
        do(EVALUATE)
        assert (WORK / "evaluation/shifts.png").exists() == drawn


def test_a_forced_command_that_fails_costs_nothing(do):
    before = contents()
    do("teach --folds 2 --model typo --force", 2)
    assert contents() == before and not list(WORK.rglob("*.partial"))


def test_a_checkpoint_outlives_commands_with_other_settings(do):
    checkpoint = WORK / "runs/.tipmi.partial/0123/model.pt"
    checkpoint.parent.mkdir(parents=True)
    checkpoint.write_text("hours of work")
    do(DISTILL)
    do("distill --epochs 2 --force")
    assert checkpoint.exists()


def test_a_student_of_a_teacher_without_cross_fitting_has_its_own_name(do):
    do("teach --no-cross-fit --epochs 1")
    do("distill --gamma 0.5 --teacher nc --epochs 1")
    assert sorted(path.name for path in WORK.glob("runs/*")) == ["tipmi", "tipmi-plus-nc"]


def test_every_truncated_file_is_named_or_made_again(do, tipmi):
    makers = {"dataset": PREPARE, "teachers": TEACH, "runs": DISTILL}
    readers = {"dataset": EVALUATE, "teachers": DISTILL, "runs": "predict tipmi scans/000.jpg --out p.csv"}
    for file in sorted(WORK.rglob("*.*")):
        if not file.exists() or (len(file.parts) > 3 and file.parts[3] in ("fold-1", "fold-2")):
            continue
        whole, kind = file.read_bytes(), file.parts[1]
        file.write_bytes(whole[: len(whole) // 2 if file.suffix != ".csv" else 0])
        if kind in makers:
            assert file.name in do(readers[kind], 2) and "damaged" in do(makers[kind], 2)
            assert "damaged" in {it["status"] for it in json.loads(tipmi("inspect", "--json").out)["artifacts"]}
            do(f"{makers[kind]} --force")
            assert file.read_bytes() == whole or file.name in ("manifest.json", "files.parquet")
        else:
            do("inspect")
            do(DISTILL)
            do(EVALUATE)
    do(readers["runs"])


def test_force_brings_back_discarded_weights(do):
    weights = WORK / "runs/tipmi/model.safetensors"
    whole = weights.read_bytes()
    weights.unlink()
    assert "up to date" in do(DISTILL)
    do(f"{DISTILL} --force")
    assert weights.read_bytes() == whole
