import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from toy import prepare_toy, site

from tipmi_cli.methods.runs import Model, read_run
from tipmi_cli.methods.specs import BASELINES
from tipmi_cli.modalities.values import Images, Texts
from tipmi_cli.models.base import Classifier
from tipmi_cli.models.bottlenecks import Writer, WriterBody
from tipmi_cli.models.compute import choose_compute
from tipmi_cli.models.factory import load_network, new_body, new_unet
from tipmi_cli.targets.auroc import macro_auroc
from tipmi_cli.training.trainer import Trainer

METHODS = {
    "tipmi": ["distill"],
    "tipmi-plus": ["distill", "--plus"],
    "mbm": ["mbm"],
    "mbm-cf": ["mbm", "--folds", 2],
} | {name: ["baseline", name] for name in BASELINES if name != "rrr"}
KNOWING = ("gdro", "irm", "scpm", "dfr")
SWITCHED_OFF = {"gdro": "--eta=0", "irm": "--alpha=0", "scpm": "--alpha=0", "mcpm": "--alpha=0"}


@pytest.fixture
def work(tmp_path):
    return tmp_path / "tipmi-work"


@pytest.fixture(autouse=True)
def brief_scout(monkeypatch):
    monkeypatch.setattr("tipmi_cli.methods.plus.images.SCOUT_EXAMPLES", 200)


def reading(kind, text_models):
    return ["--model", text_models["bert"], "--lr", 0.005] if kind == "text" else []


@pytest.mark.parametrize("kinds", [("image", "mask"), ("image", "numbers"), ("text", "text")], ids="+".join)
def test_every_method_learns_on_the_papers_pairings(tipmi, work, text_models, kinds):
    prepare_toy(work, *kinds, ["a-to" if kinds[0] == "text" else "squares"], [0.7], rows=240)
    tipmi("teach", "--folds", 2, "--epochs", 15, *reading(kinds[1], text_models))
    writer = ["--mediator-model", text_models["t5"], "--mediator-lr", 0.01, "--mediator-epochs", 25]
    common = ["--epochs", 6, "--batch-size", 16, *reading(kinds[0], text_models)]
    for name, command in METHODS.items():
        own = writer if kinds[0] == "text" and "mbm" in name else []
        tipmi(*command, *common, *own)
    tipmi("evaluate", "--resamples", 10)
    summary = pd.read_csv(work / "evaluation/summary.csv").set_index("run")
    assert sorted(summary["method"]) == sorted(METHODS)
    assert (summary["auroc_source"] > 0.65).all(), summary["auroc_source"].to_string()
    measure = {"mask": "Dice", "numbers": "MSE", "text": "ROUGE-1"}[kinds[1]]
    quality = read_run(work / "runs/mbm").manifest.details["mediator_quality"]
    assert quality["measure"] == measure and (quality["value"] < 0.7 if measure == "MSE" else quality["value"] > 0.3)
    for name, option in SWITCHED_OFF.items():
        tipmi(*METHODS[name], *common, option, "--name", f"{name}-off")
        # The last epoch's validation figure depends on the weights alone, whichever epoch is kept.
        last = [
            pd.read_csv(work / "runs" / run / "history.csv")["val_objective"].iloc[-1] for run in (name, f"{name}-off")
        ]
        assert last[0] != last[1], name


@pytest.mark.parametrize("mediator_kind", ["image", "mask", "text", "numbers"])
@pytest.mark.parametrize("input_kind", ["image", "text", "numbers"])
def test_any_pairing_works_with_three_classes(tipmi, work, text_models, monkeypatch, input_kind, mediator_kind):
    monkeypatch.setattr("tipmi_cli.training.recipes.BERT_TINY", str(text_models["bert"]))
    monkeypatch.setattr("tipmi_cli.methods.mbm.T5_SMALL", str(text_models["t5"]))
    dataset = prepare_toy(work, input_kind, mediator_kind, classes=3, lacking=12)
    rows, fit = dataset.select("train"), Trainer.fit

    def fit_and_see_it_move(trainer, network, *others, **named):
        before = [weights.detach().clone() for weights in network.parameters()]
        fit(trainer, network, *others, **named)
        assert not all(map(torch.equal, network.parameters(), before, strict=True))
        return network

    monkeypatch.setattr(Trainer, "fit", fit_and_see_it_move)
    # The tiny random text models learn too slowly to wait for.
    learns = "text" not in (input_kind, mediator_kind)
    schedule = ["--epochs", 5, "--batch-size", 8] if learns else ["--epochs", 1]
    tipmi("teach", "--folds", 2, *schedule)
    for name in ("tipmi", "tipmi-plus", "mbm", "mcpm"):
        tipmi(*METHODS[name], *schedule)
        probabilities = read_run(work / "runs" / name).probabilities(dataset.inputs(rows), choose_compute())
        assert probabilities.shape == (len(rows), 3) and probabilities.sum(1) == pytest.approx(1)
        assert not learns or macro_auroc(probabilities, dataset.rows["label"].to_numpy()[rows]) > 0.8, name


def test_no_method_can_read_a_shortcut_it_was_not_given(tipmi, work):
    """The same inputs under other shortcut labels must give the same weights, unless the method was told that one."""

    def split(examples):
        """Given, since a drawn split is stratified on the shortcuts."""
        return replace(examples, table=examples.table.assign(split=np.repeat(["train", "val", "test"], [160, 40, 40])))

    variants = {"same": (1, 2), "other-v2": (1, 3), "other-v1": (4, 2)}
    weights = {}
    for variant, (first, second) in variants.items():
        place = work / variant
        prepare_toy(place, rows=240, sites={"first": site(0.7, first), "second": site(0.7, second)}, edit=split)
        tipmi("teach", "--folds", 2, "--epochs", 2, "--work", place)
        for name, command in (METHODS | {"both": ["baseline", "gdro", "--known", "v1,v2"]}).items():
            tipmi(*command, "--epochs", 2, "--name", name, "--work", place)
            run = read_run(place / "runs" / name)
            weights[variant, name] = (run.path / "model.safetensors").read_bytes(), run.threshold
    for name in METHODS:
        assert weights["other-v2", name] == weights["same", name], name
        assert (weights["other-v1", name] != weights["same", name]) == (name in KNOWING), name
    assert weights["other-v2", "both"] != weights["same", "both"]


def test_reusing_the_l2_run_changes_nothing(tipmi, work):
    prepare_toy(work, "image", shortcuts=["squares"])
    for name in ("sd", "dfr"):
        tipmi("baseline", name, "--epochs", 2, "--name", f"{name}-alone")
    tipmi("baseline", "l2", "--epochs", 2)
    for name in ("sd", "dfr"):
        assert "Starting from" in tipmi("baseline", name, "--epochs", 2).err
        assert len({(work / "runs" / run / "model.safetensors").read_bytes() for run in (name, f"{name}-alone")}) == 1


def test_methods_say_what_they_lack(tipmi, work):
    prepare_toy(work, mediator_kind=None)
    assert "--shortcut-column" in tipmi("baseline", "gdro", status=2).err
    for command in (["teach"], ["mbm"], ["baseline", "mcpm"]):
        assert "no mediator" in tipmi(*command, status=2).err
    assert "tipmi teach" in tipmi("distill", status=2).err
    assert "Choose one of" in tipmi("baseline", "erm", status=2).err


def test_text_is_generated_once_per_input(text_models, monkeypatch):
    writer, rows = Writer(WriterBody(text_models["t5"], True, 16), 4), []
    generate = writer.body.model.generate
    monkeypatch.setattr(
        writer.body.model, "generate", lambda ids, **more: rows.append(len(ids)) or generate(ids, **more)
    )
    first = writer.translate(Texts(["good tea", "bad soup", "good tea"]), choose_compute()).texts
    second = writer.translate(Texts(["cold tea", "bad soup"]), choose_compute()).texts
    assert rows == [2, 1] and first[0] == first[2] and first[1] == second[1]


def test_parameter_counts_agree_with_table_2(tmp_path, text_models):
    import transformers

    (tmp_path / "config.json").write_text(json.dumps({"architecture": "resnet50", "pretrained_cfg": {}}))
    for name in ("bert", "t5"):
        shutil.copytree(text_models[name], tmp_path / name)
    bert = transformers.BertConfig(hidden_size=128, num_hidden_layers=2, num_attention_heads=2, intermediate_size=512)
    bert.save_pretrained(tmp_path / "bert")
    transformers.T5Config().save_pretrained(tmp_path / "t5")
    with torch.device("meta"):
        resnet = Classifier(new_body(str(tmp_path), Images.of(np.zeros((1, 256, 256, 3))), False, None), 2)
        tiny = Classifier(new_body(str(tmp_path / "bert"), Texts([]), False, 128), 2)
        writer = Writer(WriterBody(tmp_path / "t5", False, 128), 16)
    models = Model(resnet), Model(tiny), Model(tiny, writer)
    assert [round(model.parameter_count / 1e6, 2) for model in models] == [23.51, 4.39, 64.89]


@pytest.mark.parametrize("family", ["timm", "timm-vit", "transformers", "transformers-vit", "unet"])
def test_a_pretrained_folder_is_loaded_and_rebuilt_without_it(tmp_path, family):
    import timm
    import transformers

    from tipmi_cli.models.bottlenecks import Segmenter

    given, images = tmp_path / "given", Images.of(np.random.default_rng(0).integers(0, 255, (3, 48, 48, 1), np.uint8))
    if family.startswith("transformers"):
        vit = transformers.ViTConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8)
        resnet = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 8], depths=[1, 1])
        original = transformers.AutoModel.from_config(vit if "vit" in family else resnet)
        original.save_pretrained(given)
    else:
        original = timm.create_model("test_vit" if "vit" in family else "test_resnet")
        timm.models._hub.save_for_hf(original, given, safe_serialization=True)
    if family == "unet":
        network = Segmenter(new_unet(str(given), 48, True), 1)
    else:
        network = Classifier(new_body(str(given), images, True, None), 2)
    first = next(parameter for parameter in original.parameters() if parameter.ndim == 4)
    assert any(torch.equal(first, parameter) for parameter in network.parameters())
    network.save(tmp_path / "run")
    shutil.rmtree(given)
    exact = choose_compute("cpu", "fp32")
    torch.testing.assert_close(load_network(tmp_path / "run").map(images, exact), network.map(images, exact))
