import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import transformers
from own_data import write_study
from PIL import Image
from timm.models._hub import save_for_hf

import tipmi_cli

ROLES = {"table": "study.csv", "label": "finding", "positive": "Mass", "id": "id", "group": "patient"}


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    return write_study(tmp_path, rows=60).set_index("id")


def scores(run="theirs"):
    folder = tipmi_cli.evaluate(run, resamples=0).folder
    return pd.read_parquet(folder / "predictions.parquet").set_index("id")["score"]


def pictures(table, ids):
    return [Image.open(path).convert("RGB") for path in table["image"][ids]]


def test_what_predict_writes_scores_as_its_run_does(tipmi):
    tipmi_cli.prepare("custom", input="width,smoker", **ROLES)
    tipmi("baseline", "l2")
    tipmi("predict", "l2", "--table", "study.csv", "--id", "id", "--out", "scores.csv")
    assert "cannot know which rows" in tipmi("import", "theirs", "scores.csv").err
    assert scores().to_numpy() == pytest.approx(scores("l2").to_numpy(), abs=1e-6)
    assert "up to date" in tipmi("import", "theirs", "scores.csv").err
    assert "imported, scores.csv" in tipmi("inspect").out and "theirs" in tipmi("evaluate").out
    assert "its own library" in tipmi("predict", "theirs", "--table", "study.csv", "--out", "p.csv", status=2).err


def test_a_table_as_a_spreadsheet_saves_it_is_the_same_run(tipmi, table):
    tipmi_cli.prepare("custom", input="width", **ROLES)
    given = pd.Series(np.linspace(0, 1, 60), table.index, name="Score")
    Path("s.csv").write_text("Our scores\n\n" + given[::-1].rename_axis("ID").to_csv(sep=";", decimal=","))
    tipmi("import", "theirs", "s.csv")
    assert (found := scores()).to_numpy() == pytest.approx(given[found.index].to_numpy())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda it: it.assign(id=it["id"].str.lstrip("0")), "ids that the dataset lacks"),
        (lambda it: pd.concat([it, it.head(1)]), "repeats the ids 000"),
        (lambda it: it.iloc[::2], "has some validation or test rows, but not"),
        (lambda it: it.assign(score=3 * it["score"]), "no probability from 0 to 1"),
        (lambda it: it.assign(score=it["score"].mask(it.index == 3)), "no probability from 0 to 1 for 003"),
        (lambda it: it.assign(p_sick=0.5, p_well=0.5), "p_None, p_Mass"),
        (lambda it: it.assign(p_Mass=0.5, p_None=0.9), "do not sum to 1"),
    ],
)
def test_a_table_that_does_not_match_is_refused(table, change, message):
    tipmi_cli.prepare("custom", input="width", **ROLES)
    with pytest.raises(tipmi_cli.UserError, match=message):
        tipmi_cli.import_run("theirs", change(pd.DataFrame({"id": table.index, "score": 0.5})))
    assert not list(Path("tipmi-work").glob("runs/*"))


def test_scores_for_the_test_rows_alone_say_what_they_lack():
    rows = tipmi_cli.prepare("custom", input="image", mediator="mask", size=16, **ROLES).rows
    tipmi_cli.import_run("theirs", rows.query("split == 'test'")[["id"]].assign(score=0.4))
    assert set(scores()) == {0.4}
    with pytest.raises(tipmi_cli.UserError, match="--on test"):
        tipmi_cli.audit()
    assert tipmi_cli.audit(on="test").findings.query("kind == 'region'")["verdict"].tolist() == ["cannot tell"]


def test_a_timm_folder_scores_as_timm_does(table):
    tipmi_cli.prepare("custom", input="image", size=16, **ROLES)
    model = timm.create_model("test_vit", num_classes=2).eval()
    save_for_hf(model, "folder", safe_serialization=True)
    with pytest.raises(tipmi_cli.UserError, match="does not name its outputs"):
        tipmi_cli.import_run("theirs", "folder")
    tipmi_cli.import_run("theirs", "folder", classes="mass,none")
    shutil.rmtree("folder")
    transform, found = timm.data.create_transform(**timm.data.resolve_model_data_config(model)), scores()
    expected = model(torch.stack(list(map(transform, pictures(table, found.index))))).softmax(1)[:, 0]
    assert found.to_numpy() == pytest.approx(expected.detach().numpy(), abs=1e-5) and found.std() > 1e-4


@pytest.mark.parametrize("column", ["image", "note"])
def test_a_hugging_face_folder_scores_as_its_pipeline_does(table, text_models, column):
    labels = {"id2label": {0: "MASS", 1: "None"}}
    if column == "image":
        tipmi_cli.prepare("custom", input="image", size=16, **ROLES)
        sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
        config = transformers.ViTConfig(image_size=32, initializer_range=0.3, **sizes, **labels)
        transformers.ViTForImageClassification(config).save_pretrained("folder")
        transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained("folder")
    else:
        table["note"] = [f"the {'good ' * (row % 5)}tea {'bad ' * (row // 5)}" for row in range(60)]
        tipmi_cli.prepare("custom", input="note", input_kind="text", **ROLES | {"table": table})
        transformers.BertForSequenceClassification.from_pretrained(text_models["bert"], **labels).save_pretrained(
            "folder"
        )
        transformers.AutoTokenizer.from_pretrained(text_models["bert"]).save_pretrained("folder")
    tipmi_cli.import_run("theirs", "folder")
    found = scores()
    inputs = pictures(table, found.index) if column == "image" else table["note"][found.index].tolist()
    results = transformers.pipeline(f"{'image' if column == 'image' else 'text'}-classification", "folder")(
        inputs, top_k=2
    )
    expected = [next(it["score"] for it in result if it["label"] == "MASS") for result in results]
    assert found.to_numpy() == pytest.approx(expected, abs=1e-5) and found.std() > 1e-4


def test_no_pickle_is_loaded_and_no_code_is_run(tipmi, text_models):
    tipmi_cli.prepare("custom", input="note", **ROLES)
    shutil.copytree(text_models["bert"], "folder")
    assert "would be left random" in tipmi("import", "a", "folder", status=2).err
    config = json.loads(Path("folder/config.json").read_text())
    own = {"model_type": "mine", "auto_map": {"AutoConfig": "mine.C", "AutoModelForSequenceClassification": "mine.M"}}
    Path("folder/config.json").write_text(json.dumps(config | own))
    Path("folder/mine.py").write_text("open('ran', 'w')")
    assert "cannot be loaded" in tipmi("import", "a", "folder", status=2).err and not Path("ran").exists()
    Path("folder/model.safetensors").rename("folder/pytorch_model.bin")
    for path in ("folder", "folder/pytorch_model.bin"):
        assert "pickled" in tipmi("import", "a", path, status=2).err


@pytest.mark.parametrize("column", ["image", "width,smoker"])
def test_our_own_export_scores_as_its_run_does(column):
    pytest.importorskip("onnxruntime")
    tipmi_cli.prepare("custom", input=column, size=16 if column == "image" else None, **ROLES)
    tipmi_cli.baseline("l2", epochs=2, precision="fp32")
    tipmi_cli.import_run("theirs", tipmi_cli.export("l2", out="model.onnx"))
    assert scores().to_numpy() == pytest.approx(scores("l2").to_numpy(), abs=1e-2)


def test_another_onnx_file_scores_as_onnxruntime_does(table):
    onnxruntime = pytest.importorskip("onnxruntime")
    tipmi_cli.prepare("custom", input="image", size=16, **ROLES)
    layers = torch.nn.Conv2d(3, 40, 5), torch.nn.Flatten(), torch.nn.LazyLinear(1), torch.nn.Sigmoid()
    (model := torch.nn.Sequential(*layers).eval())(example := torch.rand(1, 3, 12, 20))
    torch.onnx.export(model, (example,), "model.onnx", input_names=["x"], verbose=False)
    with pytest.raises(tipmi_cli.UserError, match="--pixels"):
        tipmi_cli.import_run("theirs", "model.onnx", classes="None")
    tipmi_cli.import_run("theirs", "model.onnx", classes="None", pixels="0-1")
    session, found = onnxruntime.InferenceSession("model.onnx"), scores()
    arrays = [np.float32(it.resize((20, 12), Image.Resampling.BILINEAR)) / 255 for it in pictures(table, found.index)]
    expected = [1 - session.run(None, {"x": it.transpose(2, 0, 1)[None]})[0].item() for it in arrays]
    assert found.to_numpy() == pytest.approx(expected, abs=1e-5)
