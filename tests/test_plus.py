from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from toy import prepare_toy, site, toy_source

import tipmi_cli
from tipmi_cli.data.prepare import prepare
from tipmi_cli.data.spec import PrepareSpec
from tipmi_cli.methods.plus.images import are_scattered, context_swap, patch_swap
from tipmi_cli.methods.plus.suspects import find_suspects, swap_words
from tipmi_cli.methods.plus.tones import matched
from tipmi_cli.methods.plus.within_class import calibrate
from tipmi_cli.methods.runs import read_run
from tipmi_cli.modalities.base import Column
from tipmi_cli.modalities.rationales import are_rationales, on_other_contexts, pieces
from tipmi_cli.modalities.values import Images
from tipmi_cli.models.base import Classifier
from tipmi_cli.models.tabular import Mlp
from tipmi_cli.targets.classes import classes_of


@pytest.fixture
def work(tmp_path):
    return tmp_path / "tipmi-work"


def remedies(work, name="tipmi-plus"):
    return read_run(work / "runs" / name).manifest.details["remedies"]


def test_a_shortcut_is_a_suspect_and_an_equally_strong_real_sign_is_not():
    random = np.random.default_rng(0)
    labels = np.arange(2000) % 2
    mediator = 2 * labels + random.normal(size=2000)
    real, noise = mediator + 0.3 * random.normal(size=2000), random.normal(size=2000)
    shortcut = np.where(random.random(2000) < 0.85, labels, 1 - labels)
    features = np.column_stack([real, -real, shortcut, -shortcut, labels, noise, np.ones(2000)])
    suspects = find_suspects(features, labels, np.column_stack([0 * mediator, mediator])).any(0)
    assert suspects.tolist() == [False, False, True, True, True, False, False]


def test_swapped_words_say_nothing_about_the_text_they_are_in():
    texts = ["good tea zzz, zzz"] * 500 + ["bad tea"] * 500
    swapped = pd.Series(swap_words(texts, ["zzz"], np.random.default_rng(0)))
    assert swapped.str.findall("good|bad|tea").str.join(" ").tolist() == ["good tea"] * 500 + ["bad tea"] * 500
    assert swapped.str.count("zzz").groupby(np.arange(1000) // 500).mean().tolist() == pytest.approx([1, 1], abs=0.1)


def test_a_context_swap_keeps_the_object_and_shows_no_other():
    masks = np.zeros((2, 32, 32, 1), np.uint8)
    masks[0, 2:10, 2:10] = masks[1, 16:30, 16:30] = 255
    objects = torch.tensor(masks).permute(0, 3, 1, 2) > 0
    images = torch.where(objects, 255, torch.tensor([40, 90]).view(2, 1, 1, 1)).to(torch.uint8)
    swapped = context_swap(Images.of(masks))(images, torch.arange(2))
    assert torch.equal(swapped, torch.where(objects, 255, torch.tensor([90, 40]).view(2, 1, 1, 1)).to(torch.uint8))


def test_a_patch_swap_hands_each_image_its_donors_marks():
    regions = np.zeros((8, 24, 24), bool)
    images = torch.full((8, 1, 48, 48), 100, dtype=torch.uint8)
    for row in (0, 1, 5):
        regions[row, :3, 3 * row : 3 * row + 3] = True
        images[row, :, :6, 6 * row : 6 * row + 6] = 0
    images[:, :, 20:30] = torch.arange(1, 9, dtype=torch.uint8).view(8, 1, 1, 1)
    swapped = patch_swap(regions)(images, torch.arange(8))
    assert torch.equal(swapped[:, :, :6], images.roll(-1, 0)[:, :, :6])
    assert torch.equal(swapped[:, :, 6:], images[:, :, 6:])


def test_patches_are_traded_only_if_that_leaves_most_of_the_image():
    fixed, wandering = np.zeros((2, 400, 24, 24), bool)
    for row, (top, left) in enumerate(np.random.default_rng(0).integers(16, size=(400, 2))):
        fixed[row, :8, :8] = wandering[row, top : top + 8, left : left + 8] = True
    assert (are_scattered(fixed), are_scattered(wandering)) == (False, True)


def test_a_tone_swap_gives_the_object_its_donors_levels_in_its_own_order():
    torch.manual_seed(0)
    ranks = torch.stack([torch.randperm(64) for _ in range(6)]).view(2, 3, 8, 8)
    objects = (ranks * torch.tensor([1, 3]).view(2, 1, 1, 1) + 20).to(torch.uint8)
    images = torch.nn.functional.pad(objects, (2, 2, 2, 2), value=7)
    masks = (255 * (images[:, :1] != 7)).to(torch.uint8)
    swapped = matched(images, masks, lambda own: own.roll(1, 0))
    assert torch.equal(swapped[..., 2:10, 2:10], ranks * torch.tensor([3, 1]).view(2, 1, 1, 1) + 20)
    assert torch.equal(swapped == 7, images == 7)


@pytest.mark.parametrize("agreement", [0.9, 0.5])
def test_plus_swaps_tones_only_where_a_scanner_goes_with_the_label(tipmi, work, agreement):
    def tint(folder, scratch):
        examples = source.decode(folder, scratch)
        images = np.load(folder / "input.npy", "r+")
        images[np.array(examples.observed["site"]) == "east"] += np.array([20, 10, 0], np.uint8)
        return examples

    source = toy_source("image", "numbers", rows=800, sites={"site": site(agreement)})
    prepare(PrepareSpec(work=work), replace(source, decode=tint))
    tipmi("teach", "--folds", 2, "--epochs", 3)
    tipmi("distill", "--plus", "--epochs", 1)
    tones = [swapped for swapped in remedies(work)["swapped"] if "tones" in swapped]
    assert tones == (["the tones (warmth)"] if agreement > 0.5 else [])


def test_calibration_recovers_shrunken_logits():
    torch.manual_seed(0)
    network, inputs = Classifier(Mlp(None, False, 2), 2), torch.randn(4000, 2)
    with torch.no_grad():
        shrunken = network(inputs)
    truth = (10 * shrunken + torch.tensor([0.0, 1.0])).softmax(1)[:, 1]
    calibrate(network, shrunken, torch.bernoulli(truth).long().numpy(), classes_of(["no", "yes"]))
    assert (network(inputs).softmax(1)[:, 1] - truth).abs().mean() < 0.02


@pytest.mark.parametrize("correlation", [0.95, 0.5])
def test_plus_finds_the_injected_words_and_only_those(tipmi, work, text_models, correlation):
    prepare_toy(work, "text", shortcuts=["the-be"], correlation=[correlation], rows=1200)
    tipmi("teach", "--folds", 2, "--epochs", 3)
    tipmi("distill", "--plus", "--model", text_models["bert"], "--epochs", 1)
    assert remedies(work)["swapped"] == (["the words the, thexxxxx"] if correlation > 0.5 else [])


def test_plus_frees_a_student_from_a_shortcut_column(tipmi, work):
    def add_site(examples):
        noisy = examples.input.values + np.random.default_rng(5).normal(0, 1.2, (1500, 3))
        values = np.column_stack([noisy, np.array(examples.observed["site"]) == "east"])
        return replace(examples, input=replace(examples.input, values=values))

    prepare_toy(work, rows=1500, sites={"site": site(0.9)}, edit=add_site)
    tipmi("teach", "--folds", 2, "--epochs", 3)
    tipmi("distill")
    tipmi("distill", "--plus")
    assert remedies(work)["swapped"] == ["input columns 4"]
    tipmi("evaluate", "--resamples", 0)
    summary = pd.read_csv(work / "evaluation/summary.csv").set_index("run")
    assert summary["auroc_worst"]["tipmi-plus"] > summary["auroc_worst"]["tipmi"] + 0.05
    assert summary["parameters"].nunique() == 1


def test_plus_does_not_trade_a_background_patch_by_patch(tipmi, work):
    tipmi("prepare", "digits")
    tipmi("teach", "--folds", 2, "--epochs", 3)
    tipmi("distill", "--plus", "--no-context-swap", "--epochs", 1)
    assert remedies(work)["diffuse_suspect"]
    assert not any("patches" in swapped for swapped in remedies(work)["swapped"])


def test_a_remedy_named_alone_brings_no_other(tipmi, work):
    prepare_toy(work, "image", "mask", ["squares"])
    tipmi("teach", "--folds", 2, "--epochs", 1)
    tipmi("distill", "--gamma", 0, "--epochs", 1)
    assert remedies(work) == {"gamma": 0, "swapped": [], "diffuse_suspect": False, "found": {}, "removed": []}
    tipmi("distill", "--plus", "--no-suspect-swap", "--epochs", 1, "--name", "b")
    assert remedies(work, "b")["swapped"] == ["the context of each mask"]
    prepare_toy(work / "numbers")
    tipmi("teach", "--epochs", 1, "--work", work / "numbers")
    assert "needs images with masks" in tipmi("distill", "--context-swap", "--work", work / "numbers", status=2).err


def summary_of(tipmi, work):
    tipmi("evaluate", "--resamples", 0)
    return pd.read_csv(work / "evaluation/summary.csv", index_col="run")


@pytest.mark.parametrize(("tie", "every_row"), [(0.9, False), (0.5, True)])
def test_rows_without_masks_are_used_unless_their_context_tells_the_label(tipmi, work, tie, every_row):
    prepare_toy(work, "image", "mask", ["white-box"], [tie], rows=800, lacking=720)
    tipmi("teach", "--folds", 2, "--epochs", 10)
    for command in (["distill", "--plus"], ["baseline", "l2"]):
        tipmi(*command, "--epochs", 5)
    plus, l2 = (summary_of(tipmi, work).loc[name] for name in ("tipmi-plus", "l2"))
    assert (plus["train_rows"] == l2["train_rows"]) == every_row
    assert plus["auroc_worst"] > l2["auroc_worst"] + (-0.03 if every_row else 0.1)


def test_rows_without_mediators_teach_the_student_and_not_the_shortcut(tipmi, work):
    def many_weak_signs(examples):
        random, labels = np.random.default_rng(0), examples.table["label"].to_numpy()
        signs = 0.3 * labels[:, None] + random.normal(size=(len(labels), 60))
        marker = (np.array(examples.observed["site"]) == "east") + random.normal(0, 0.1, len(labels))
        examples.mediator.values[:] = signs.mean(1, keepdims=True) + random.normal(0, 0.05, (len(labels), 3))
        names = {"names": [str(column) for column in range(61)]}
        return replace(examples, input=Column("numbers", np.column_stack([signs, marker]).astype(np.float32), names))

    prepare_toy(work, rows=3000, lacking=2700, sites={"site": site(0.9)}, edit=many_weak_signs)
    tipmi("teach", "--folds", 2)
    for command in (["distill", "--plus"], ["baseline", "l2"]):
        tipmi(*command)
    summary = summary_of(tipmi, work)
    assert summary["train_rows"].nunique() == 1 and remedies(work)["swapped"] == ["input columns 61"]
    assert summary["auroc_worst"]["tipmi-plus"] > summary["auroc_worst"]["l2"] + 0.1


def test_a_rationale_takes_the_places_of_anothers():
    texts = ["The soup was GREAT, but slow service!", "Lovely staff. Cold, stale bread, sadly awful."]
    rationales = ["soup was great", "cold , stale bread ; awful"]
    assert are_rationales(texts, rationales) and not are_rationales(texts, ["Tasty soup", "Bad bread"])
    assert pieces(texts[1], rationales[1]) == ["Lovely staff. ", "Cold, stale bread", ", sadly ", "awful", "."]
    assert on_other_contexts(texts, rationales) == [
        "Lovely staff. soup was GREAT , sadly .",
        "The Cold, stale bread, awful , but slow service!",
    ]


def test_plus_frees_a_student_from_what_lies_outside_its_rationales(work, text_models):
    random, labels = np.random.default_rng(0), np.arange(1500) % 2
    sign, other = (np.where(random.random(1500) < share, labels, 1 - labels) for share in (0.8, 0.92))
    quotes = [f"{['bad', 'good'][it]} tea" for it in sign]
    texts = [f"the {quote} and very {['cold', 'warm'][it]} soup" for quote, it in zip(quotes, other, strict=True)]
    table = pd.DataFrame({"text": texts, "quote": quotes, "label": labels, "other": other})
    kinds = {"input_kind": "text", "mediator_kind": "text", "shortcut_column": "other"}
    tipmi_cli.prepare("custom", table=table, input="text", label="label", mediator="quote", work=work, **kinds)
    given = {"model": text_models["bert"], "lr": 0.005, "epochs": 4, "recipe": "quick", "work": work}
    tipmi_cli.teach(folds=2, **given)
    tipmi_cli.baseline("l2", **given)
    tipmi_cli.distill(context_swap=True, **given)
    worst = tipmi_cli.evaluate(resamples=0, work=work).summary.set_index("run")["auroc_worst"]
    regions = tipmi_cli.audit(find=False, work=work).findings.query("kind == 'region'").set_index("run")
    assert remedies(work)["swapped"] == ["the context of each rationale"] and worst["tipmi-plus"] > worst["l2"] + 0.2
    assert regions["verdict"]["l2"] == "relies" and regions["finding"]["l2"] == "outside the rationale"
