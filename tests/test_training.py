import json
import os
import shutil
import signal
import stat

import pandas as pd
import pytest
import torch
from toy import prepare_toy

from tipmi_cli.methods.runs import read_run
from tipmi_cli.models.compute import choose_compute
from tipmi_cli.training import loop
from tipmi_cli.training.checkpoints import Checkpoint
from tipmi_cli.training.loop import batch_count, cut
from tipmi_cli.training.recipes import Shape, recipe_values


@pytest.fixture
def work(tmp_path):
    return tmp_path / "tipmi-work"


def weights(work, name):
    return [path.read_bytes() for path in sorted((work / "runs" / name).rglob("*.safetensors"))]


def test_the_seed_decides_the_result(tipmi, work):
    prepare_toy(work, "image")
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        tipmi("baseline", "l2", "--epochs", 2, "--seed", seed, "--name", name)
    assert weights(work, "a") == weights(work, "b") != weights(work, "c")


@pytest.mark.parametrize(
    ("kinds", "command"),
    [
        (("image", "numbers"), ("baseline", "gdro")),
        (("image", "numbers"), ("baseline", "jtt")),
        (("image", "numbers"), ("mbm", "--folds", 2)),
        (("image", "mask"), ("distill", "--plus")),
        (("text", "numbers"), ("distill",)),
    ],
)
def test_an_interrupted_run_ends_where_an_uninterrupted_one_does(tipmi, work, monkeypatch, text_models, kinds, command):
    prepare_toy(work, *kinds, shortcuts=["squares" if kinds[0] == "image" else "a-to"])
    tipmi("teach", "--epochs", 1, "--folds", 2)
    command = (*command, "--epochs", 3, *(("--model", text_models["bert"]) if kinds[0] == "text" else ()))
    monkeypatch.setattr("tipmi_cli.methods.plus.images.SCOUT_EXAMPLES", 200)
    tipmi(*command, "--name", "whole")

    monkeypatch.setenv("TIPMI_CHECKPOINT_SECONDS", "0")
    take_step, steps = loop.Loop._take_step, []

    def die_now_and_then(self, rows):
        take_step(self, rows)
        steps.append(self.step)
        if len(steps) % 5 == 0:
            raise RuntimeError("killed")

    monkeypatch.setattr(loop.Loop, "_take_step", die_now_and_then)
    deaths = 0
    while not (work / "runs/cut").exists():
        assert deaths < 20
        try:
            tipmi(*command, "--name", "cut")
        except RuntimeError:
            deaths += 1
    assert deaths >= 2
    assert weights(work, "cut") == weights(work, "whole")
    histories = [pd.read_csv(work / "runs" / name / "history.csv") for name in ("cut", "whole")]
    pd.testing.assert_frame_equal(*histories)
    assert sorted(path.name for path in (work / "runs").iterdir()) == ["cut", "whole"]


def test_a_stop_signal_is_passed_on_after_a_checkpoint(tipmi, work, monkeypatch):
    prepare_toy(work)
    take_step = loop.Loop._take_step

    def signal_at_step_four(self, rows):
        if self.step == 3:
            os.kill(os.getpid(), signal.SIGUSR1)
        take_step(self, rows)

    def stop(*_):
        raise TimeoutError

    monkeypatch.setattr(loop.Loop, "_take_step", signal_at_step_four)
    before = signal.signal(signal.SIGUSR1, stop)
    try:
        with pytest.raises(TimeoutError):
            tipmi("baseline", "l2", "--epochs", 3)
        assert "from step 4 of 9" in tipmi("baseline", "l2", "--epochs", 3).err
    finally:
        signal.signal(signal.SIGUSR1, before)


@pytest.mark.parametrize("sent", [("SIGUSR2", "SIGTERM"), ("SIGTERM", "SIGUSR2")])
def test_no_held_signal_hides_another(tmp_path, sent):
    numbers, handled = [getattr(signal, name) for name in sent], []
    before = {number: signal.signal(number, lambda number, _: handled.append(number)) for number in numbers}
    try:
        with Checkpoint(tmp_path / "model.pt").holding_signals():
            for number in numbers:
                signal.raise_signal(number)
            assert not handled
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    assert handled == numbers


@pytest.mark.parametrize("damage", ["truncated", "emptied", "overwritten"])
def test_a_damaged_checkpoint_starts_its_stage_again(tipmi, work, monkeypatch, damage):
    def die(self):
        raise TimeoutError

    prepare_toy(work)
    tipmi("baseline", "l2", "--epochs", 2, "--name", "whole")
    with monkeypatch.context() as patch, pytest.raises(TimeoutError):
        patch.setenv("TIPMI_CHECKPOINT_SECONDS", "0")
        patch.setattr(loop.Loop, "_end_epoch", die)
        tipmi("baseline", "l2", "--epochs", 2)
    (path,) = work.glob("runs/.l2.partial/*/model.pt")
    whole = path.read_bytes()
    half = len(whole) // 2
    damaged = {
        "truncated": whole[:half],
        "emptied": b"",
        "overwritten": whole[:half] + bytes(999) + whole[half + 999 :],
    }
    path.write_bytes(damaged[damage])
    assert "damaged, so the model stage starts again" in tipmi("baseline", "l2", "--epochs", 2).err
    assert weights(work, "l2") == weights(work, "whole")


def test_a_non_finite_loss_stops_with_a_remedy(tipmi, work):
    prepare_toy(work)
    assert "lower --lr" in tipmi("baseline", "l2", "--lr", 1e30, status=1).err
    assert not (work / "runs/l2").exists()


def test_a_finished_run_is_kept_and_other_settings_are_refused(tipmi, work):
    prepare_toy(work)
    tipmi("baseline", "l2", "--epochs", 1)
    first = weights(work, "l2")
    assert "up to date" in tipmi("baseline", "l2", "--epochs", 1, "--device", "cpu").err
    refusal = tipmi("baseline", "l2", "--epochs", 2, status=2).err
    assert "epochs was 1, now 2" in refusal and "--force" in refusal and "--name" in refusal
    assert weights(work, "l2") == first
    tipmi("baseline", "l2", "--epochs", 2, "--force")
    assert weights(work, "l2") != first


def test_a_folder_that_is_not_ours_is_never_replaced(tipmi, work):
    prepare_toy(work)
    (work / "runs/l2").mkdir(parents=True)
    (work / "runs/l2/notes.txt").write_text("mine")
    assert "not tipmi's" in tipmi("baseline", "l2", "--force", status=2).err
    assert (work / "runs/l2/notes.txt").read_text() == "mine"


def test_flags_beat_the_file_and_the_file_beats_the_recipe(tipmi, work, tmp_path):
    prepare_toy(work)
    (tmp_path / "c.yaml").write_text("\ufeffRecipe: paper\r\nlr: 1e-3\r\nepochs: 7\r\nbatch-size: 16\r\nname: NO\r\n")
    tipmi("baseline", "l2", "--config", "c.yaml", "--epochs", 2)
    settings = read_run(work / "runs/NO").manifest.settings
    assert [settings[key] for key in ("lr", "epochs", "batch_size", "schedule")] == [1e-3, 2, 16, "constant"]


@pytest.mark.parametrize(
    ("arguments", "file", "message"),
    [
        (("--max-length", 9), None, "--max-length applies to text"),
        (("--known", "v1"), None, "--known is not a setting of l2"),
        (("--lr", "nan"), None, "--lr cannot be 'nan'"),
        (("--epochs", 0), None, "--epochs cannot be '0'"),
        (("--model", "resnet18"), None, "read by the model mlp"),
        (("--pretrained",), None, "mlp has no pretrained weights"),
        (("--precision", "bf16"), None, "float32"),
        (("--device", "tpu"), None, "--device takes"),
        (("--device", "cuda:99"), None, "no GPU 99"),
        (("--name", "../out"), None, "cannot be a name"),
        ((), "epoch: 3", "--epoch is not a setting"),
        ((), "lr: 1\nlr: 2", "given twice"),
        ((), "lr:1", "name: value"),
    ],
)
def test_a_given_value_is_honoured_or_refused(tipmi, work, tmp_path, arguments, file, message):
    prepare_toy(work)
    if file:
        (tmp_path / "c.yaml").write_text(file)
    assert message in tipmi("baseline", "l2", *arguments, *(("--config", "c.yaml") if file else ()), status=2).err


def test_a_missing_model_fails_at_once_offline_and_names_fetch(tipmi, work):
    prepare_toy(work, "text")
    assert "tipmi fetch nobody/nothing" in tipmi("baseline", "l2", "--model", "nobody/nothing", status=2).err


def test_a_model_folder_without_its_tokenizer_is_refused(tipmi, work, text_models, tmp_path):
    prepare_toy(work, "text")
    shutil.copytree(text_models["bert"], tmp_path / "bare", ignore=shutil.ignore_patterns("tokenizer*", "vocab*"))
    assert "no tokenizer files" in tipmi("baseline", "l2", "--model", "bare", status=2).err


def test_the_truncated_share_is_exact(tipmi, work, text_models):
    dataset = prepare_toy(work, "text")
    words = dataset.examples["input_text"].iloc[dataset.select("train")].str.split().str.len()
    said = tipmi("baseline", "l2", "--model", text_models["bert"], "--max-length", 14, "--epochs", 1).err
    assert f"{(words + 2 > 14).mean():.1%} of the training texts are truncated" in said


def test_a_workspace_still_works_after_a_move(tipmi, work, tmp_path):
    prepare_toy(work, "image", "mask", ["squares"])
    tipmi("teach", "--epochs", 1, "--folds", 2)
    work.rename(tmp_path / "moved")
    assert "up to date" in tipmi("teach", "--epochs", 1, "--folds", 2, "--work", "moved").err
    tipmi("distill", "--epochs", 1, "--work", "moved")
    assert (tmp_path / "moved/runs/tipmi/model.safetensors").stat().st_mode & stat.S_IRGRP


def test_a_newer_format_is_refused(tipmi, work):
    manifest = prepare_toy(work).path / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    assert "Upgrade tipmi" in tipmi("teach", status=2).err


def test_the_paper_recipe_is_appendix_e():
    pairs = ("image", "mask"), ("image", "numbers"), ("text", "text")
    recipes = [recipe_values("paper", Shape("paper", *pair, 1, 256)) for pair in pairs]
    assert [(recipe["lr"], recipe["epochs"]) for recipe in recipes] == [(1e-5, 100), (1e-4, 100), (1e-5, 10)]


def test_text_batches_cover_every_row_once_with_little_padding():
    generator = torch.Generator().manual_seed(0)
    lengths = torch.randint(1, 200, (3000,), generator=generator)
    batches = cut(torch.randperm(3000, generator=generator), batch_count(3000, 32, 1), lengths, generator)
    assert sorted(torch.cat(batches).tolist()) == list(range(3000)) and max(map(len, batches)) == 32
    assert sum(len(batch) * lengths[batch].max() for batch in batches) < 1.1 * lengths.sum()


def test_bf16_is_not_chosen_where_it_would_be_emulated(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": False})
    assert not choose_compute("cpu").bf16
    assert choose_compute("cpu", "bf16").bf16
