import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from oai_files import cohort, write_images, write_tables
from own_data import COLUMNS, write_study
from PIL import Image

from tipmi_cli import UserError, load_run
from tipmi_cli.commands.app import run
from tipmi_cli.data.dataset import Dataset
from tipmi_cli.deployment import export
from tipmi_cli.modalities.kinds import MODALITIES
from tipmi_cli.sources.images import read_image

KINDS = ["image", "text", "numbers"]
QUICK = ("--epochs", 3, "--batch-size", 8, "--precision", "fp32")
SCORES = ["p_None", "p_Mass"]


def must(*arguments):
    assert run([str(argument) for argument in arguments]) == 0


def write_bert(folder, texts):
    from transformers import BertConfig, BertModel, BertTokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(set(" ".join(texts).replace(",", " ,").split()))]
    BertTokenizer({word: at for at, word in enumerate(words)}).save_pretrained(folder)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    torch.manual_seed(0)
    BertModel(BertConfig(vocab_size=len(words), initializer_range=0.5, **sizes)).save_pretrained(folder)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A table, and beside it a workspace with an `l2` run for each kind of input."""
    root = tmp_path_factory.mktemp("study")
    table = write_study(root)
    table.loc[[3, 5, 30], "mask"] = ""
    table.loc[4, "width"] = ""
    table.to_csv(root / "study.csv", index=False)
    write_bert(root / "bert", table["note"])
    for kind in KINDS:
        columns = ("--input", COLUMNS[kind], "--label", "finding", "--mediator", "mask", "--id", "id")
        must("prepare", "custom", "--table", root / "study.csv", *columns, "--size", 16, "--work", root / kind)
        model = ("--model", root / "bert", "--max-length", 16) if kind == "text" else ()
        must("baseline", "l2", *model, *QUICK, "--work", root / kind)
    shutil.rmtree(root / "bert")
    return root


def predictions(path="out.csv"):
    return pd.read_csv(path, dtype={"id": str}, keep_default_na=False, na_values=[""])


@pytest.mark.parametrize("kind", KINDS)
def test_predict_agrees_with_evaluate_from_the_run_folder_alone(tipmi, study, kind, monkeypatch):
    tipmi("evaluate", "--work", study / kind, "--precision", "fp32", "--resamples", 0)
    evaluated = pd.read_parquet(study / kind / "evaluation/predictions.parquet").set_index("id")
    shutil.copytree(study / kind / "runs/l2", "alone")
    monkeypatch.setattr(type(MODALITIES[kind]), "chunk_length", lambda *_: 7)
    table = ("--table", study / "study.csv", "--input", COLUMNS[kind], "--id", "id")
    tipmi("predict", "alone", *table, "--out", "out.csv", "--precision", "fp32")
    assert list(predictions()) == ["input", "prediction", *SCORES, "id"] and len(predictions()) == 40
    predicted = predictions().set_index("id").loc[evaluated.index]
    assert evaluated["score"].std() > 1e-3
    np.testing.assert_allclose(predicted["p_Mass"], evaluated["score"], atol=1e-5)
    assert predicted["prediction"].tolist() == [["None", "Mass"][it] for it in evaluated["prediction"]]


def test_files_and_folders(tipmi, study):
    Path("new/deep").mkdir(parents=True)
    for source, name in (("000.jpg", "new/deep/no-extension"), ("001.jpg", "new/b.JPG"), ("002.jpg", "=1+1.jpg")):
        shutil.copy(study / "scans" / source, name)
    Path("new/notes.txt").write_text("not an image")
    tipmi("predict", "l2", "new", "=1+1.jpg", "--work", study / "image", "--out", "out.csv")
    assert predictions()["input"].tolist() == ["new/b.JPG", "new/deep/no-extension", "'=1+1.jpg"]
    expected = load_run(study / "image/runs/l2").predict([study / f"scans/00{at}.jpg" for at in (1, 0, 2)])
    np.testing.assert_allclose(predictions()[SCORES], expected[SCORES])


def test_bad_inputs_are_all_named_or_marked(tipmi, study):
    Path("bad.jpg").write_text("?")
    command = ("predict", study / "image/runs/l2", "bad.jpg", study / "scans/001.jpg", "gone.png", "--out", "out.csv")
    said = tipmi(*command, status=2).err
    assert "bad.jpg is not an image" in said and "gone.png does not exist" in said and not Path("out.csv").exists()
    tipmi(*command, "--skip-bad")
    assert predictions()["p_Mass"].notna().tolist() == predictions()["problem"].isna().tolist() == [False, True, False]


def test_python_api_on_texts_and_numbers(study, tmp_path):
    texts = load_run(str(study / "text/runs/l2"))
    (tmp_path / "a.txt").write_bytes(b"\xef\xbb\xbfthe large spot\r\n")
    assert texts.predict("the large spot")[SCORES].equals(texts.predict(tmp_path)[SCORES])
    assert texts.predict([]).empty

    numbers = load_run(study / "numbers/runs/l2")
    expected = numbers.predict_table(study / "study.csv")
    frame = pd.read_csv(study / "study.csv")[["smoker", "width"]].rename(columns=str.upper)
    np.testing.assert_allclose(numbers.predict(frame)[SCORES], expected[SCORES])
    frame.set_axis(["habit", "mm"], axis=1).to_csv(tmp_path / "renamed.csv", sep=";", decimal=",")
    np.testing.assert_allclose(
        numbers.predict_table(tmp_path / "renamed.csv", ["mm", "habit"])[SCORES], expected[SCORES]
    )
    with pytest.raises(UserError, match="row 2: 'pipe' in 'smoker' is none of the categories"):
        numbers.predict(pd.DataFrame({"width": [1, 2], "smoker": ["no", "pipe"]}))


def test_knee_films_give_a_row_for_each_knee(tipmi, tmp_path):
    write_images(tmp_path / "oai", cohort())
    write_tables(tmp_path / "oai", cohort())
    tipmi("prepare", "koa", "--oai-dir", "oai", "--size", 32, "--shortcuts", "none")
    tipmi("baseline", "l2", "--recipe", "quick", *QUICK)
    model, dataset = load_run("tipmi-work/runs/l2", precision="fp32"), Dataset(Path("tipmi-work/dataset"))
    participant = dataset.rows["id"][0].split("_")[0]
    result = model.predict(next(Path("oai").rglob(participant)))
    positions = pd.Index(dataset.rows["id"]).get_indexer([f"{participant}_right", f"{participant}_left"])
    assert result["side"].tolist() == ["right", "left"]
    expected = model.run.probabilities(dataset.inputs(positions), model.compute)
    np.testing.assert_allclose(result.filter(like="p_"), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        ("image", "--out o.csv", "either as files"),
        ("image", "a.png --input image --out o.csv", "Pass --table"),
        ("image", "--table t.csv --input image --out t.csv", "overwrite"),
        ("image", "--table t.csv --out o.csv", "Pass --input"),
        ("image", "a.png --out a.png", ".csv file"),
        ("image", ". --out o.csv", "holds no images"),
        ("text", "t.csv --out o.csv", "is a table"),
        ("numbers", "a.png --out o.csv", "reads numbers"),
        ("numbers", "--table t.csv --input width --out o.csv", "reads width, smoker"),
    ],
)
def test_predict_refusals(tipmi, study, kind, arguments, message):
    shutil.copy(study / "study.csv", "t.csv")
    assert message in tipmi("predict", "l2", "--work", study / kind, *arguments.split(), status=2).err


@pytest.mark.parametrize("kind", KINDS)
def test_onnx_agrees_with_torch_using_only_its_own_metadata(tipmi, study, kind):
    onnxruntime = pytest.importorskip("onnxruntime")
    tipmi("export", "l2", "--work", study / kind, "--out", "model.onnx")
    assert [path.name for path in Path().iterdir()] == ["model.onnx"]
    assert b"tipmi_cli/" not in Path("model.onnx").read_bytes()
    session = onnxruntime.InferenceSession("model.onnx")
    metadata = session.get_modelmeta().custom_metadata_map
    preprocessing, table = json.loads(metadata["preprocessing"]), pd.read_csv(study / "study.csv")
    model = load_run(study / kind / "runs/l2", precision="fp32")
    if kind == "image":
        given = [study / name for name in table["image"]]
        arrays = {"image": np.stack([read_image(path, preprocessing["size"], preprocessing) for path in given])}
    elif kind == "text":
        from tokenizers import Tokenizer

        given = [*table["note"], "spot", "the large spot " * 30]
        encoded = Tokenizer.from_str(metadata["tokenizer"]).encode_batch(given)
        arrays = {"input_ids": [it.ids for it in encoded], "attention_mask": [it.attention_mask for it in encoded]}
    else:
        given = table[["width", "smoker"]]
        arrays = {"numbers": pd.get_dummies(given, prefix_sep="=")[preprocessing["names"]].to_numpy(np.float32)}
    np.testing.assert_allclose(session.run(["probabilities"], arrays)[0], model.predict(given)[SCORES], atol=1e-4)
    assert json.loads(metadata["labels"]) == ["None", "Mass"] and json.loads(metadata["threshold"]) == model.threshold


def test_an_export_that_disagrees_or_is_an_mbm_is_not_written(tipmi, study, monkeypatch):
    pytest.importorskip("onnxruntime")
    shutil.copytree(study / "numbers/runs/l2", "run")
    right = export.Exported.forward
    monkeypatch.setattr(export.Exported, "forward", lambda self, inputs: right(self, [inputs[0] + 1]))
    assert "differ from torch's" in tipmi("export", "run", "--out", "model.onnx", status=1).err
    Path("run/mediator").mkdir()
    assert "mediator bottleneck" in tipmi("export", "run", "--out", "model.onnx", status=2).err
    assert [path.name for path in Path().iterdir()] == ["run"]


def test_inspect_counts_and_coverage(tipmi, study):
    facts = json.loads(tipmi("inspect", "--json", "--by", "smoker", "--work", study / "text").out)["dataset"]
    assert [sum(line[split] for split in ("train", "val", "test")) for line in facts["class_counts"]] == [20, 20]
    assert sum(line["groups"] for line in facts["group_counts"]) == 40
    assert [line["with_mediator"] for line in facts["mediator_coverage"]["class"]] == [19, 18]
    by_site = facts["mediator_coverage"]["site and class"]
    lacking = {(line["value"], line["class"]): line["rows"] - line["with_mediator"] for line in by_site}
    assert lacking == {("north", "None"): 0, ("north", "Mass"): 2, ("south", "None"): 1, ("south", "Mass"): 0}
    assert "smoker and class" in facts["mediator_coverage"]
    assert "Mediator coverage by site and class" in tipmi("inspect", "--work", study / "text").out


def test_samples_are_what_the_model_sees_and_stay_in_their_folder(tipmi, study):
    table = pd.read_csv(study / "study.csv", dtype=str, keep_default_na=False)
    table["image"] = [str(study / name) for name in table["image"]]
    table.loc[0, "id"] = "../up"
    table.to_csv("t.csv", index=False)
    options = ("--input", "image", "--label", "finding", "--id", "id", "--size", 32, "--shortcuts", "white-box")
    tipmi("prepare", "custom", "--table", "t.csv", "--fit", "stretch", *options)
    tipmi("inspect", "--samples", "seen", "--count", 40)
    assert len(list(Path("seen").iterdir())) == 40 and Path("seen/%2E.%2Fup.png").is_file()
    rows = Dataset(Path("tipmi-work/dataset")).rows[1:]
    clean = [
        (np.asarray(Image.open(f"seen/{it}.png")) == read_image(study / f"scans/{it}.jpg", 32)) for it in rows["id"]
    ]
    assert [not same.all() for same in clean] == (rows["v1"] == 1).tolist()
    assert Image.open("tipmi-work/contact-sheet.png").width > 1000
    tipmi("inspect", "--samples", "texts", "--count", 3, "--work", study / "text")
    notes = {path.stem: path.read_text() for path in Path("texts").iterdir()}
    assert len(notes) == 3 and all(table["note"][int(name)] == note for name, note in notes.items())


def test_inspect_follows_staleness_down_the_chain(tipmi, study):
    def states():
        return {(it["kind"], it["status"]) for it in json.loads(tipmi("inspect", "--json").out)["artifacts"]}

    shutil.copy(study / "study.csv", "t.csv")
    prepare = ("prepare", "custom", "--table", "t.csv", "--label", "finding", "--mediator", "width")
    prepare += ("--input", "width,smoker")
    assert "no dataset" in tipmi("inspect", status=2).err
    tipmi(*prepare)
    tipmi("teach", "--folds", 2, "--fold", 0, "--epochs", 1)
    assert ("teacher", "unfinished") in states()
    tipmi("teach", "--folds", 2, "--epochs", 1)
    tipmi("distill", "--epochs", 1)
    tipmi("evaluate", "--resamples", 0)
    derived = ["teacher", "soft-labels", "run", "evaluation"]
    assert states() == {(kind, "ok") for kind in ["dataset", *derived]}
    tipmi("distill", "--epochs", 2, "--force")
    assert [kind for kind, status in states() if status != "ok"] == ["evaluation"]
    Path("t.csv").write_text(Path("t.csv").read_text().replace("None", "Mass", 1))
    assert states() == {(kind, "stale") for kind in ["dataset", *derived]}
    tipmi(*prepare, "--force")
    assert states() == {("dataset", "ok")} | {(kind, "stale") for kind in derived}
    assert "is stale" in tipmi("predict", "tipmi", "--table", "t.csv", "--out", "out.csv").err


def test_importing_the_package_loads_nothing_heavy():
    script = "import sys, tipmi_cli; print({'torch', 'numpy', 'pandas'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"
