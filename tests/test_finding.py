"""The search for shortcuts that nobody named, and their removal."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from toy import prepare_toy, site, toy_source

import tipmi_cli
from tipmi_cli.data.prepare import prepare
from tipmi_cli.data.spec import PrepareSpec
from tipmi_cli.methods.plus.finding import find_shortcuts
from tipmi_cli.modalities.properties import difference, word_counts
from tipmi_cli.modalities.values import Texts

ROWS = 1200


@pytest.fixture
def work(tmp_path):
    return tmp_path / "tipmi-work"


def world(*shares, classes=2, seed=0):
    """Features of a real sign and of a shortcut for each row of `shares`, which are by class."""
    random = np.random.default_rng(seed)
    labels = np.arange(ROWS) % classes
    signs = 1.5 * np.eye(classes)[labels] + random.normal(size=(ROWS, classes))
    hidden = [random.random(ROWS) < np.array(own)[labels] for own in shares]
    causes = np.column_stack([signs, *(3 * it for it in hidden), random.normal(size=(ROWS, 10))])
    features = causes @ random.normal(size=(causes.shape[1], 80)) + 3 * random.normal(size=(ROWS, 80))
    return features.astype(np.float32), labels, signs + 0.5 * random.normal(size=signs.shape), hidden


def search(features, labels, witness, fit=None, **more):
    return find_shortcuts([features], labels, np.arange(ROWS), witness, np.arange(fit or ROWS), **more)


def agreement(scores, hidden, labels):
    auroc = np.mean([roc_auc_score(hidden[labels == it], scores[labels == it]) for it in np.unique(labels)])
    return max(auroc, 1 - auroc)


@pytest.mark.parametrize(
    "shares",
    [[(0.1, 0.9)], [(0.75, 0.25)], [(0.1, 0.9), (0.8, 0.2)], [(0.1, 0.9, 0.1)], [(0.1, 0.1, 0.9, 0.9)]],
    ids=["strong", "weaker", "two", "three classes", "two classes against two"],
)
def test_each_shortcut_is_found_once_and_scored_on_new_rows(shares):
    features, labels, witness, hidden = world(*shares, classes=len(shares[0]))
    found = search(features, labels, witness, fit=800)
    assert len(found) == len(hidden)
    for own in hidden:
        assert max(agreement(it.scores[800:], own[800:], labels[800:]) for it in found) > 0.98


@pytest.mark.parametrize("seed", range(5))
def test_nothing_is_found_without_a_tie(seed):
    features, labels, witness, _ = world((0.5, 0.5), (0.1, 0.1), seed=seed)
    assert search(features, labels, witness) == search(features, labels, None) == []


def test_a_sign_that_the_mediator_holds_is_no_shortcut():
    features, labels, witness, (sign,) = world((0.1, 0.9))
    assert search(features, labels, None) and not search(features, labels, 0.2 * witness + np.outer(sign, [0, 3]))


def test_a_kind_that_one_class_lacks_needs_a_witness_that_is_indifferent():
    features, labels, witness, _ = world((0.0, 0.6))
    assert search(features, labels, witness + 2 * np.eye(2)[labels]) and not search(features, labels, None)


def test_what_is_known_is_not_found_again():
    features, labels, witness, (known, other) = world((0.1, 0.9), (0.15, 0.85))
    (found,) = search(features, labels, witness, known=known[:, None].astype(float))
    assert agreement(found.scores, other, labels) > 0.98


def test_rows_outside_the_fit_shape_nothing():
    features, labels, witness, _ = world((0.1, 0.9))
    (first,) = search(features, labels, witness, fit=800)
    features[800:], witness[800:] = 7, -3
    (second,) = search(features, labels, witness, fit=800)
    assert second.scores[:800] == pytest.approx(first.scores[:800], abs=1e-3)


def test_a_phrase_that_the_features_miss_is_found_in_the_words():
    features, labels, witness, _ = world()
    random = np.random.default_rng(1)
    hidden = random.random(ROWS) < np.where(labels, 0.9, 0.1)
    openers = np.where(hidden, random.choice(["ordered online", "second parcel", "came monday"], ROWS), "")
    texts = [
        f"{opener} {'good' if own[1] > own[0] else 'bad'} tea" for opener, own in zip(openers, witness, strict=True)
    ]
    (found,) = search(features, labels, witness, words=word_counts(texts)[1])
    assert agreement(found.scores, hidden, labels) > 0.98
    said = difference(Texts(texts), hidden, labels)
    assert "longer" in said and "online" in said and "good" not in said


@pytest.fixture(autouse=True)
def brief_scout(monkeypatch):
    monkeypatch.setattr("tipmi_cli.methods.plus.images.SCOUT_EXAMPLES", 200)


def worst_aurocs(work):
    return tipmi_cli.evaluate(resamples=0, work=work).summary.set_index("run")["auroc_worst"]


def with_stripes(work, agreement):
    """Stripes leave the tones as they were, and lie everywhere."""

    def decode(folder, scratch):
        examples = source.decode(folder, scratch)
        images, east = np.load(folder / "input.npy", "r+"), np.array(examples.observed["site"]) == "east"
        images[east, ::2] += 35
        images[east, 1::2] -= 35
        return examples

    source = toy_source("image", "numbers", rows=1000, sites={"site": site(agreement)})
    prepare(PrepareSpec(work=work), replace(source, decode=decode))


@pytest.mark.parametrize("tune", ["head", "all"])
def test_plus_finds_and_removes_a_kind_that_no_swap_knows(work, image_models, tune):
    with_stripes(work, 0.9)
    given = {"recipe": "standard", "model": image_models["resnet"], "tune": tune, "resolution": 32, "work": work}
    given |= {"epochs": 2, "augment": "none"} if tune == "all" else {}
    tipmi_cli.teach(folds=2, epochs=3, work=work)
    l2, plus = tipmi_cli.baseline("l2", **given), tipmi_cli.distill(plus=True, **given)
    details, worst = plus.run.manifest.details, worst_aurocs(work)
    assert details["remedies"]["removed"] == ["found_1"] and "sharper" in details["remedies"]["found"]["found_1"]
    assert worst["tipmi-plus"] > worst["l2"] + 0.15
    assert details["parameters"] == l2.run.manifest.details["parameters"]


def test_plus_removes_nothing_without_a_tie(work, image_models):
    with_stripes(work, 0.5)
    tipmi_cli.teach(folds=2, epochs=3, work=work)
    run = tipmi_cli.distill(plus=True, recipe="standard", model=image_models["resnet"], resolution=32, work=work)
    assert run.run.manifest.details["remedies"]["removed"] == []


@pytest.mark.parametrize("kind", ["two values", "gaps", "many values", "quantity"])
def test_a_known_column_no_longer_moves_the_score(work, kind):
    random = np.random.default_rng(0)
    labels = random.integers(2, size=3000)
    level = 1.5 * labels + random.normal(size=3000)
    level = {"quantity": level, "many values": level.round().clip(-1, 3)}.get(kind, 2.0 * (level > 0.75))
    sign = 1.5 * labels + random.normal(size=3000)
    table = pd.DataFrame({"y": labels, "m": sign, "a": sign + random.normal(size=3000), "b": level})
    table["b"] += random.normal(0, 0.2, 3000)
    table["Site name"] = pd.Series(level).mask((kind == "gaps") & (random.random(3000) < 0.8))
    tipmi_cli.prepare("custom", table=table, input="a,b", label="y", mediator="m", work=work)
    tipmi_cli.teach(folds=2, work=work)
    effects = {}
    for known in (None, "site NAME"):
        scores = tipmi_cli.distill(known=known, work=work).predict(table)["p_1"]
        effects[known] = np.mean([np.corrcoef(scores[labels == it], level[labels == it])[0, 1] for it in (0, 1)])
        assert roc_auc_score(labels, scores) > 0.72
    assert effects[None] > 0.2 and abs(effects["site NAME"]) < 0.1


def test_what_cannot_be_honoured_is_refused(tipmi, work):
    names = {"serial": [f"n{row}" for row in range(120)]}
    prepare_toy(work, sites={"site": site(0.8)}, edit=lambda examples: replace(examples, spare=names))
    tipmi("teach", "--folds", 2, "--epochs", 1)
    assert "no spare column 'ward'" in tipmi("distill", "--plus", "--known", "ward", status=2).err
    assert "two values" in tipmi("distill", "--known", "serial", status=2).err
    assert "pretrained" in tipmi("distill", "--find", status=2).err
    tipmi("distill", "--plus", "--known", "v1", "--epochs", 1)
    assert "up to date" in tipmi("distill", "--plus", "--known", "SITE", "--epochs", 1).err
