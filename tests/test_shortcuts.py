from dataclasses import replace

import numpy as np
import pytest
import torch
from toy import prepare_toy, site, toy_source

from tipmi_cli.data.painting import paint_text
from tipmi_cli.data.prepare import prepare
from tipmi_cli.data.spec import PrepareSpec
from tipmi_cli.errors import UserError

CPU = torch.device("cpu")


def pixels(dataset, setting=None):
    everyone = np.arange(len(dataset.rows))
    return dataset.inputs(everyone, setting).load(torch.tensor(everyone), CPU)


@pytest.mark.parametrize("correlation", [0.0, 0.5, 0.9, 1.0])
def test_each_class_has_the_requested_correlation(tmp_path, correlation):
    rows = prepare_toy(tmp_path, "text", shortcuts=["the-be", "a-to"], correlation=[correlation], rows=600).rows
    for _, part in rows[rows["split"] == "train"].groupby("label"):
        for slot in ("v1", "v2"):
            assert (part[slot] == part["label"]).mean() == pytest.approx(correlation, abs=0.005)
        if correlation == 0.5:
            assert abs(np.corrcoef(part["v1"], part["v2"])[0, 1]) < 0.2


@pytest.mark.parametrize(("name", "ink"), [("squares", 0), ("black-box", 0), ("white-box", 255)])
def test_a_mark_is_painted_exactly_on_the_rows_drawn(tmp_path, name, ink):
    dataset = prepare_toy(tmp_path, "image", shortcuts=[name])
    clean, marked = pixels(dataset, {"v1": 0}), pixels(dataset, {"v1": 1})
    assert (clean.permute(0, 2, 3, 1).numpy() == np.load(dataset.source / "input.npy")).all()
    changed = clean != marked
    assert changed.flatten(1).any(1).all() and (marked[changed] == ink).all()
    if name != "squares":
        assert not changed[:, :, 4:12].any()
    drawn = torch.tensor(dataset.rows["v1"].to_numpy() == 1)[:, None, None, None]
    assert torch.equal(pixels(dataset), torch.where(drawn, marked, clean))


def test_the_tint_lies_on_the_object_alone(tmp_path):
    dataset = prepare_toy(tmp_path, "image", "mask", ["tint"])
    changed = (pixels(dataset, {"v1": 0}) != pixels(dataset, {"v1": 1})).any(1).numpy()
    assert (changed == (np.load(dataset.source / "mediator.npy")[..., 0] > 0)).all()


def test_text_shortcuts_rewrite_whole_words():
    assert paint_text("the-be", "They make the best; be there", 1) == "They make thexxxxx best; bexxxxx there"
    assert paint_text("a-to", "A tea to go", 1) == "Ayyyyy tea toyyyyy go"
    assert paint_text("a-to", "A tea to go", 0) == "A tea to go"
    long = "the " * 19 + "and the"
    assert paint_text("suffix", long, 1) == "thexxxxx " * 19 + "andxxxxx the"
    assert paint_text("suffix", long, 0) == "theyyyyy " * 19 + "andyyyyy the"


def test_the_observed_value_that_goes_with_the_positive_class_is_one(tmp_path):
    assert prepare_toy(tmp_path / "a", sites={"site": site(0.9)}).shortcuts["v1"].values == ["west", "east"]
    assert prepare_toy(tmp_path / "b", sites={"site": site(0.1)}).shortcuts["v1"].values == ["east", "west"]


def test_a_leaking_mediator_gains_a_column_that_follows_v1(tmp_path):
    source = replace(toy_source("image", "numbers", rows=600), mediator_leak=0.75)
    dataset = prepare(PrepareSpec(work=tmp_path, shortcuts=["squares"]), source)
    leak = dataset.mediators(np.arange(600)).array[:, 3]
    assert (leak == dataset.rows["v1"]).mean() == pytest.approx(0.75, abs=0.05)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"shortcuts": ["squares"], "input_kind": "image", "classes": 3}, "need two classes"),
        ({"shortcuts": ["squares"], "input_kind": "text"}, "painted on image"),
        ({"shortcuts": ["background"], "input_kind": "image"}, "needs masks"),
        ({"shortcuts": ["background"], "input_kind": "image", "mediator_kind": "mask"}, "--backgrounds"),
        ({"shortcuts": ["stripes"]}, "no shortcut 'stripes'"),
        ({"shortcuts": ["a-to"], "input_kind": "text", "correlation": [1.2]}, "cannot be 1.2"),
        ({"shortcuts": ["a-to"], "input_kind": "text", "correlation": [0.9, 0.8]}, "one value per shortcut"),
        ({"correlation": [0.9]}, "one value per shortcut"),
    ],
)
def test_impossible_shortcuts_are_refused(tmp_path, arguments, message):
    with pytest.raises(UserError, match=message):
        prepare_toy(tmp_path, **arguments)
