"""Pretrained models load whole or not at all, and a saved network is the one that was trained."""

import json
import shutil

import numpy as np
import pytest
import timm
import torch
import transformers
from safetensors.torch import load_file, save_file

from tipmi_cli.errors import UserError
from tipmi_cli.modalities.values import Images, Texts
from tipmi_cli.models.base import Classifier
from tipmi_cli.models.bottlenecks import Writer, WriterBody
from tipmi_cli.models.compute import choose_compute
from tipmi_cli.models.factory import load_network, new_body, new_unet
from tipmi_cli.models.summarizer import summarize

IMAGES = Images.of(np.random.default_rng(0).integers(0, 255, (3, 32, 32, 3), np.uint8))
TEXTS = Texts(["the good tea", "a very bad cold soup"])
VIT = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8, "patch_size": 8}
EXACT = choose_compute("cpu", "fp32")
BUILDERS = {
    "bert": lambda folder: new_body(str(folder), TEXTS, True, 16),
    "t5": lambda folder: new_body(str(folder), TEXTS, True, 16),
    "writer": lambda folder: WriterBody(folder, True, 16),
    "summarizer": lambda folder: list(summarize(TEXTS.texts, folder, EXACT, 2, 2)),
    "vit": lambda folder: new_body(str(folder), IMAGES, True, None),
    "timm": lambda folder: new_body(str(folder), IMAGES, True, None),
    "unet": lambda folder: new_unet(str(folder), 32, True),
}


@pytest.fixture
def given(tmp_path, text_models):
    def save(family):
        folder = tmp_path / "given"
        torch.manual_seed(0)
        if family in ("timm", "unet"):
            timm.models.save_for_hf(timm.create_model("test_resnet"), folder, safe_serialization=True)
        elif family == "vit":
            transformers.ViTModel(transformers.ViTConfig(**VIT)).save_pretrained(folder)
        else:
            shutil.copytree(text_models["bert" if family == "bert" else "t5"], folder)
        return folder

    return save


def rewrite(folder, change):
    """`change` maps a name and its tensor to a tensor, or to None to leave it out."""
    changed = {name: change(name, tensor.clone()) for name, tensor in load_file(folder / "model.safetensors").items()}
    save_file({name: tensor for name, tensor in changed.items() if tensor is not None}, folder / "model.safetensors")


def drop(folder, part):
    rewrite(folder, lambda name, tensor: None if part in name else tensor)


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize(
    ("family", "part"),
    [
        ("bert", "layer.0.output"),
        ("t5", "encoder.block.0"),
        ("writer", "decoder.block.0"),
        ("summarizer", "decoder.block.0"),
        ("vit", "patch_embeddings"),
        ("timm", "layer2"),
        ("timm", "running_var"),
        ("unet", "layer2"),
    ],
)
def test_weights_that_would_be_left_random_are_refused(given, family, part):
    drop(folder := given(family), part)
    with pytest.raises(UserError, match="would be left random"):
        BUILDERS[family](folder)


@pytest.mark.parametrize(
    ("family", "part"), [("bert", "pooler"), ("t5", "decoder"), ("vit", "pooler"), ("timm", "fc."), ("unet", "fc.")]
)
def test_parts_that_are_not_used_may_be_missing(given, family, part):
    folder = given(family)
    rewrite(folder, lambda name, tensor: None if name.startswith(part) else tensor)
    BUILDERS[family](folder)


@pytest.mark.parametrize("family", BUILDERS)
@pytest.mark.parametrize("damage", ["shapes", "model.safetensors", "config.json"])
def test_a_damaged_pretrained_model_is_named(given, family, damage):
    folder = given(family)
    if damage == "shapes":
        rewrite(folder, lambda _, tensor: tensor.repeat(2) if tensor.ndim == 1 else tensor)
    else:
        truncate(folder / damage)
    with pytest.raises(UserError, match=str(folder)):
        BUILDERS[family](folder)


@pytest.mark.parametrize("family", ["bert", "timm", "vit"])
def test_each_damaged_file_of_a_saved_network_is_reported(given, tmp_path, family):
    run = tmp_path / "run"
    Classifier(BUILDERS[family](given(family)), 2).save(run)
    for path in list(run.iterdir()):
        whole = path.read_bytes()
        for damaged in (whole[: len(whole) // 2], b"", b"[]", b"\xff" * len(whole)):
            path.write_bytes(damaged)
            with pytest.raises(UserError, match="damaged: restore them from a copy, or delete it"):
                load_network(run)
        path.write_bytes(whole)
    load_network(run)


@pytest.mark.parametrize("family", ["bert", "writer", "summarizer", "vit"])
def test_no_kernels_are_asked_of_the_hub(given, monkeypatch, family):
    asked = []
    monkeypatch.setattr(transformers.PreTrainedModel, "set_use_kernels", lambda _, use, *more: asked.append(use))
    BUILDERS[family](given(family))
    assert asked == [False]


@pytest.mark.parametrize("pooler", ["trained", "untrained", "missing"])
def test_features_pass_through_a_pooler_only_if_it_was_trained(given, tmp_path, pooler):
    folder = given("bert")
    rewrite(folder, lambda name, tensor: tensor + 0.1 if pooler == "trained" and "pooler" in name else tensor)
    if pooler == "missing":
        drop(folder, "pooler")
    network = Classifier(BUILDERS["bert"](folder), 2).eval()
    network.save(tmp_path / "run")
    text = Texts(TEXTS.texts[:1])
    output = network.body.model(**network.body.tokenizer(text.texts, return_tensors="pt"))
    expected = output.pooler_output if pooler == "trained" else output.last_hidden_state.mean(1)
    for each in (network, load_network(tmp_path / "run")):
        torch.testing.assert_close(each.map(text, EXACT, each.body), expected)

    spec = tmp_path / "run/network.json"
    spec.write_text(json.dumps(json.loads(spec.read_text()) | {"spec": {"max_length": 16}}))
    released = load_network(tmp_path / "run")
    torch.testing.assert_close(released.map(text, EXACT, released.body), output.pooler_output)


@pytest.mark.parametrize("pretrained", [True, False])
def test_a_masked_autoencoder_sees_every_patch(tmp_path, pretrained):
    transformers.ViTMAEModel(transformers.ViTMAEConfig(**VIT)).save_pretrained(tmp_path / "given")
    network = Classifier(new_body(str(tmp_path / "given"), IMAGES, pretrained, None), 2)
    network.save(tmp_path / "run")
    images = torch.rand(1, 3, 32, 32, requires_grad=True)
    network(images)[0, 0].backward()
    assert images.grad.all()
    saved = load_network(tmp_path / "run")
    assert torch.equal(saved.map(IMAGES, EXACT), saved.map(IMAGES, EXACT))
    torch.testing.assert_close(saved.map(IMAGES, EXACT), network.map(IMAGES, EXACT))


@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
def test_a_writer_writes_the_same_after_reloading(given, tmp_path, file):
    folder = given("writer")
    plain = Writer(BUILDERS["writer"](folder), 6).translate(TEXTS, EXACT).texts
    own = {"num_beams": 3, "no_repeat_ngram_size": 1, "min_length": 6, "repetition_penalty": 5.0}
    (folder / "generation_config.json").unlink()
    (folder / file).write_text(json.dumps(json.loads((folder / "config.json").read_text()) | own))
    writer = Writer(BUILDERS["writer"](folder), 6)
    writer.save(tmp_path / "run")
    assert writer.translate(TEXTS, EXACT).texts == load_network(tmp_path / "run").translate(TEXTS, EXACT).texts == plain


def test_text_that_the_model_cannot_read_is_refused(text_models, capsys):
    bert, foreign = str(text_models["bert"]), Texts(["good tea 很好", "bad soup 难吃"])
    with pytest.raises(UserError, match=r"50% of the texts' tokens are unknown.*multilingual --model"):
        new_body(bert, foreign, True, 16)
    with pytest.raises(UserError, match="multilingual seq2seq --mediator-model"):
        Writer(WriterBody(text_models["t5"], True, 16), 4).feed(foreign, EXACT)
    new_body(bert, TEXTS, True, 16)
    assert not capsys.readouterr().err
    new_body(bert, Texts([*TEXTS.texts, "good 茶"]), True, 16)
    assert "10% of the texts' tokens are unknown" in capsys.readouterr().err
