"""What goes into a training step, and what a long run shows."""

import re
from contextlib import nullcontext
from copy import deepcopy
from types import SimpleNamespace

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toy import prepare_toy, site

import tipmi_cli
from tipmi_cli import progress
from tipmi_cli.methods.specs import BASELINES
from tipmi_cli.modalities.values import SCORING_PIXELS
from tipmi_cli.models.compute import Compute
from tipmi_cli.models.text import SCORING_BATCH, TextBody
from tipmi_cli.training.altered import altered
from tipmi_cli.training.augmentation import Augmentation
from tipmi_cli.training.loop import Loop
from tipmi_cli.training.trainer import Trainer


def marked(batch=64):
    """A warm square left of the middle, on grey, and its mask."""
    masks = torch.zeros(batch, 1, 64, 64, dtype=torch.uint8)
    masks[:, :, 24:40, 12:28] = 255
    return torch.where(masks > 0, torch.tensor([200, 140, 140])[:, None, None], 40).byte(), masks


@pytest.mark.parametrize("strength", ["light", "strong"])
def test_masks_move_with_their_images(strength):
    torch.manual_seed(0)
    (images, masks), augment = marked(), Augmentation(strength)
    with torch.autocast("cpu"):
        red, moved = augment(images)[:, :1].float(), augment.follow(masks) > 127
    seen = red > (red.amax((2, 3), keepdim=True) + red.amin((2, 3), keepdim=True)) / 2
    assert (seen != moved).sum((1, 2, 3)).max() < 16 and (moved != (masks > 0)).sum((1, 2, 3)).float().mean() > 60


def test_light_augmentation_keeps_size_side_and_hue():
    def measures(strength):
        torch.manual_seed(0)
        (images, masks), augment = marked(), Augmentation(strength)
        changed, moved = augment(images), augment.follow(masks).float()
        assert (changed[:, 1] == changed[:, 2]).all()
        return moved.sum((1, 2, 3)) / (255 * 16**2), moved[..., :32].sum((1, 2, 3)) / moved.sum((1, 2, 3))

    size, on_the_left = measures("light")
    assert (size - 1).abs().max() < 0.02 and on_the_left.min() > 0.9
    size, on_the_left = measures("strong")
    assert size.std() > 0.1 and on_the_left.min() < 0.1


def test_only_training_batches_are_augmented(tipmi, tmp_path, image_models):
    prepare_toy(tmp_path / "tipmi-work", "image")
    unmoving = {"model": image_models["vit"], "epochs": 1, "lr": 1e-30}
    plain, strong = (
        tipmi_cli.baseline("l2", augment=it, name=it, **unmoving).history.iloc[0] for it in ("none", "strong")
    )
    assert plain["train_loss"] != strong["train_loss"] and plain["val_objective"] == strong["val_objective"]


STEPPED = {"distill --plus": "image", "mbm": "image", "distill": "text"} | {
    f"baseline {name}": "image" for name in BASELINES
}


@pytest.mark.parametrize("command", STEPPED)
def test_a_step_never_waits_for_the_device_or_mixes_two(tipmi, tmp_path, monkeypatch, text_models, command):
    """The meta device has no values to hand back, so whatever would wait for a GPU raises an error there."""
    kind = STEPPED[command]
    painted = ["squares", "tint"] if kind == "image" else []
    prepare_toy(tmp_path / "tipmi-work", kind, "mask", painted, sites={"site": site(0.7)})
    tipmi("teach", "--folds", 2, "--epochs", 1)
    stepped, meta = [], Compute(torch.device("meta"), False)
    fit = Trainer.fit

    def step_on_meta(self, network, objective, values, train, val, stage="model", swaps=()):
        if stage != "scout":
            copy, own = deepcopy(network).to("meta").train(), deepcopy(objective).to("meta")
            feed, rows = altered(copy.feed(values, meta), swaps, self.settings.augment), torch.tensor(train[:16])
            own.loss(own.outputs(copy, feed, rows), rows.to("meta")).backward()
            stepped.append(stage)
        return fit(self, network, objective, values, train, val, stage, swaps)

    for batch_sizes in (SCORING_PIXELS, SCORING_BATCH):
        monkeypatch.setitem(batch_sizes, "meta", 1)
    monkeypatch.setattr(Trainer, "fit", step_on_meta)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr("tipmi_cli.methods.plus.images.SCOUT_EXAMPLES", 200)
    tipmi(
        *command.split(),
        "--epochs",
        1,
        *(["--augment", "strong"] if kind == "image" else ["--model", text_models["bert"]]),
    )
    assert stepped


def test_the_time_left_covers_all_the_folds(tipmi, tmp_path, monkeypatch):
    prepare_toy(tmp_path / "tipmi-work")
    clock, take_step = [0], Loop._take_step

    def take_a_second(self, rows):
        clock[0] += 1
        take_step(self, rows)

    monkeypatch.setattr(Loop, "_take_step", take_a_second)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(progress, "LOG_EVERY_SECONDS", 0)
    said = tipmi("teach", "--folds", 3, "--epochs", 2, "--batch-size", 100).err
    assert re.findall(r"about (\d+) s left", said) == list("543210") and "\x1b" not in said and "\r" not in said


def test_tensorboard_gets_each_epoch(tipmi, tmp_path):
    prepare_toy(tmp_path / "tipmi-work")
    run = tipmi_cli.baseline("l2", epochs=3, tensorboard="curves")
    curves = EventAccumulator("curves/l2").Reload()
    for name in ("train_loss", "val_objective"):
        assert [it.value for it in curves.Scalars(f"model/{name}")] == pytest.approx(run.history[name].tolist())
    assert "up to date" in tipmi("baseline", "l2", "--epochs", 3).err


def test_a_ready_made_attention_mask_changes_no_feature(text_models):
    body, ids = TextBody(text_models["bert"], True, 16).eval(), torch.tensor([[2, 5, 6, 3], [2, 7, 3, -1]])
    ready = body(ids)
    body.model.set_attn_implementation("eager")
    assert torch.allclose(ready, body(ids), atol=1e-5) and torch.allclose(ready[1], body(ids[1:, :3])[0], atol=1e-5)
