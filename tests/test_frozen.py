"""Heads on frozen models, the cache of their features, and fine-tuning from them."""

import shutil
import stat
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from toy import prepare_toy, site

import tipmi_cli
from tipmi_cli.methods.runs import read_run
from tipmi_cli.methods.specs import BASELINES
from tipmi_cli.models import frozen
from tipmi_cli.models.compute import choose_compute
from tipmi_cli.training import recipes
from tipmi_cli.training.loop import Loop
from tipmi_cli.training.recipes import Shape, recipe_values

EXACT = choose_compute("cpu", "fp32")


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TIPMI_CACHE", str(tmp_path / "cache"))
    return tmp_path / "tipmi-work"


@pytest.fixture
def standard(image_models, text_models):
    def options(kind="image", model="vit"):
        return {
            "recipe": "standard",
            "tune": "head",
            "precision": "fp32",
            "model": text_models["bert"] if kind == "text" else image_models[model],
        }

    return options


@pytest.fixture
def seen(monkeypatch):
    """How many inputs each part put through a backbone."""
    counts, apply = [], frozen.apply
    monkeypatch.setattr(frozen, "apply", lambda *given: counts.append(len(given[3])) or apply(*given))
    return counts


def scores(run, dataset, cached=False):
    return read_run(run.path, cached).logits(dataset.inputs(np.arange(len(dataset.rows))), EXACT) @ [-1, 1]


def test_every_fold_seed_method_and_workspace_shares_one_pass(work, standard, seen):
    dataset = prepare_toy(work, "image", "image", sites={"site": site(0.7)})
    brief = standard() | {"epochs": 20}
    tipmi_cli.teach(**brief)
    tipmi_cli.distill(**brief)
    for name in sorted(set(BASELINES) - {"mcpm", "rrr"}):
        tipmi_cli.baseline(name, seed=1, **brief)
    summary = tipmi_cli.evaluate(precision="fp32", resamples=0).summary
    assert sum(seen) == 2 * len(dataset.rows) and (summary["auroc_test"] > 0.7).all(), summary["auroc_test"]
    prepare_toy(Path("other"), "image", "image", seed=5)
    tipmi_cli.baseline("l2", work="other", **brief)
    assert sum(seen) == 2 * len(dataset.rows)
    assert stat.S_IMODE(Path("cache").stat().st_mode) == 0o700
    assert len({file.stat().st_ino for file in work.rglob("backbone/model.safetensors")}) == 1


def test_painted_inputs_other_weights_and_other_sides_are_never_confused(work, standard, seen, tmp_path):
    dataset = prepare_toy(work, "image", shortcuts=["squares"])
    run, rows = read_run(tipmi_cli.baseline("l2", **standard(), epochs=2).path, cached=True), np.arange(20)
    for value in (0, 1):
        inputs = dataset.inputs(rows, {"v1": value})
        assert run.logits(inputs, EXACT) == pytest.approx(read_run(run.path).logits(inputs, EXACT), abs=1e-4)
    for name, change in enumerate(({"resolution": 32}, standard(model="resnet"))):
        seen.clear()
        tipmi_cli.baseline("l2", **standard() | change, epochs=2, name=str(name))
        assert sum(seen) == (dataset.rows["split"] != "test").sum()


@pytest.mark.parametrize(("kind", "model"), [("image", "vit"), ("image", "resnet"), ("text", None)])
def test_the_run_is_an_ordinary_network_that_needs_no_cache(work, standard, kind, model):
    dataset = prepare_toy(work, kind)
    run = tipmi_cli.baseline("l2", **standard(kind, model), resolution=32 if model else None)
    cached = scores(run, dataset, cached=True)
    shutil.rmtree("cache")
    alone = tipmi_cli.load_run(run.path.copy(Path("alone")))
    assert scores(alone, dataset) == pytest.approx(cached, abs=1e-3) and cached.std() > 0.1
    assert alone.run.model.parameter_count == run.run.manifest.details["parameters"]
    assert not Path("cache").exists()
    pytest.importorskip("onnxruntime")
    assert tipmi_cli.export("alone", out="model.onnx").is_file()


def test_the_head_is_the_logistic_regression_that_it_stands_for(work, standard):
    dataset = prepare_toy(work, "image", rows=400)
    run, train = tipmi_cli.baseline("l2", **standard(), resolution=32), dataset.select("train")
    network = read_run(run.path, cached=True).model.classifier
    features = network.map(dataset.inputs(np.arange(400)), EXACT, network.body).numpy()
    assert features[train].var(0).sum() == pytest.approx(1, abs=0.02)
    exact = LogisticRegression(alpha=0.5 / recipes.HEAD_PRIOR).fit(features[train], dataset.rows["label"][train])
    assert scores(run, dataset) == pytest.approx(exact.decision_function(features), abs=0.15)


def test_the_state_of_the_cache_changes_no_result(work, standard, seen):
    prepare_toy(work, "image")

    def head(name):
        return (tipmi_cli.baseline("l2", **standard(), epochs=3, name=name).path / "model.safetensors").read_bytes()

    cold, count = head("cold"), sum(seen)
    assert head("warm") == cold and sum(seen) == count
    for file in Path("cache").rglob("*.safetensors"):
        content = file.read_bytes()
        file.unlink()
        file.write_bytes(content[:-50])
    assert head("damaged") == cold and sum(seen) == 2 * count


def test_jobs_that_run_together_take_each_others_parts(work, standard, seen, monkeypatch):
    dataset = prepare_toy(work, "image")
    monkeypatch.setattr("tipmi_cli.models.image.SCORING_PIXELS", {"cpu": 0})
    apply = frozen.apply

    def let_another_job_finish(*given):
        monkeypatch.setattr(frozen, "apply", apply)
        tipmi_cli.baseline("l2", **standard(), epochs=1, name="other")
        return apply(*given)

    monkeypatch.setattr(frozen, "apply", let_another_job_finish)
    tipmi_cli.baseline("l2", **standard(), epochs=1)
    assert sum(seen) == (dataset.rows["split"] != "test").sum() + seen[-1]


@pytest.mark.parametrize(("kind", "model"), [("image", "resnet"), ("text", None)])
def test_fine_tuning_starts_from_the_fitted_head(work, standard, kind, model):
    dataset, options = prepare_toy(work, kind), standard(kind, model)
    head = scores(tipmi_cli.baseline("l2", **options), dataset)
    still = tipmi_cli.baseline("l2", **options | {"tune": "all"}, lr=1e-12, epochs=1, name="still")
    assert scores(still, dataset) == pytest.approx(head, abs=1e-3)
    tuned = tipmi_cli.baseline("l2", **options | {"tune": "all"}, augment="none", name="tuned")
    losses = tuned.history.groupby("stage", sort=False)["train_loss"].last()
    assert list(losses.index) == ["head of the model", "model"] and losses.iloc[1] < losses.iloc[0]
    assert not (tuned.path / "backbone").exists()


@pytest.mark.parametrize("tune", ["head", "all"])
def test_an_interrupted_run_with_swaps_and_augmentation_is_exact(work, standard, monkeypatch, tune):
    monkeypatch.setattr("tipmi_cli.training.recipes.HEAD_STEPS", 1)
    prepare_toy(work, "image", "mask", ["squares"])
    tipmi_cli.teach(folds=2, epochs=1)
    options = standard() | {"tune": tune, "augment": "strong", "context_swap": True, "epochs": 6}
    whole = tipmi_cli.distill(**options, name="whole")
    monkeypatch.setenv("TIPMI_CHECKPOINT_SECONDS", "0")
    take_step, steps, cut = Loop._take_step, [], None

    def die_now_and_then(self, rows):
        steps.append(take_step(self, rows))
        if len(steps) % 5 == 0:
            raise TimeoutError

    monkeypatch.setattr(Loop, "_take_step", die_now_and_then)
    while cut is None:
        with suppress(TimeoutError):
            cut = tipmi_cli.distill(**options, name="cut")
    assert len(steps) > 5 and len({(run.path / "model.safetensors").read_bytes() for run in (whole, cut)}) == 1


@pytest.mark.parametrize("mediator", ["mask", "numbers"])
def test_mbm_and_mcpm_work_on_a_frozen_model(work, standard, mediator):
    dataset = prepare_toy(work, "image", mediator, rows=200)
    unet = {"mediator_model": "small-cnn", "mediator_lr": 0.01} if mediator == "mask" else {}
    for run in (tipmi_cli.mbm(**standard(), **unet), tipmi_cli.baseline("mcpm", **standard(), epochs=30)):
        assert run.run.manifest.details["validation"]["auroc"] > 0.7
        assert scores(run, dataset) == pytest.approx(scores(run, dataset, cached=True), abs=1e-2)


@pytest.mark.parametrize(
    ("shape", "role", "expected"),
    [
        (Shape("standard", "image", "mask", 3000, 224, 4400), "input", ("head", 112, "none")),
        (Shape("standard", "image", "mask", 400, 224, 600), "input", ("head", 168, "none")),
        (Shape("standard", "image", "mask", 400, 64, 600), "input", ("head", 112, "none")),
        (Shape("standard", "image", "mask", 3000, 224, 4400, gpu=True), "input", ("all", 224, "light")),
        (Shape("standard", "image", "mask", 3000, 224, 4400, gpu=True), "mediator", ("head", 224, "none")),
        (Shape("standard", "image", "numbers", 400, 512, 600, gpu=True), "input", ("head", 224, "none")),
        (Shape("standard", "image", "numbers", 400, 224, 600), "mediator", ("all", None, "none")),
        (Shape("standard", "text", "text", 3000), "input", ("head", None, "none")),
    ],
)
def test_the_standard_recipe_follows_the_data_and_the_machine(shape, role, expected):
    values = recipe_values("standard", shape, role)
    assert (values["tune"], values["resolution"], values["augment"]) == expected


def test_a_run_made_on_one_machine_is_current_on_another(tipmi, work, standard, monkeypatch):
    prepare_toy(work, "image")
    command = "baseline", "l2", "--recipe", "standard", "--model", standard()["model"]
    assert "on a CPU takes" in tipmi(*command).err
    monkeypatch.setattr(recipes, "FEWEST_TO_TUNE", 1)
    monkeypatch.setattr(recipes, "gpu_problem", lambda: None)
    assert "up to date" in tipmi(*command).err
    assert "rows and a GPU" in tipmi(*command, "--name", "new").err


def test_a_rate_for_a_whole_network_is_never_given_to_a_head(tipmi, work, standard):
    prepare_toy(work, "image")
    run = tipmi_cli.baseline("l2", recipe="standard", model=standard()["model"], lr=1e-5)
    assert run.run.manifest.settings.get("tune", "all") == "all" and run.history["stage"].nunique() == 2


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("numbers", {"tune": "head"}, "mlp has none"),
        ("image", {"tune": "head", "model": "resnet18", "pretrained": False}, "has none here"),
        ("numbers", {"augment": "light"}, "--augment applies to images"),
        ("text", {"resolution": 64}, "--resolution applies to images"),
        ("image", {"precision": "tf32", "device": "cpu"}, "needs an NVIDIA GPU"),
    ],
)
def test_what_cannot_apply_is_refused(work, kind, options, message):
    prepare_toy(work, kind)
    with pytest.raises(tipmi_cli.UserError, match=message):
        tipmi_cli.baseline("l2", **options)


def test_text_that_a_frozen_model_cannot_read_is_refused(work, standard):
    table = pd.DataFrame({"note": [f"unheard of words {row}" for row in range(40)], "label": [0, 1] * 20})
    tipmi_cli.prepare("custom", table=table, input="note", label="label")
    with pytest.raises(tipmi_cli.UserError, match="unknown to the model"):
        tipmi_cli.baseline("l2", model=standard("text")["model"])
