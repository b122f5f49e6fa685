"""Builds an artifact by training, in one process or in several under torchrun."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from tipmi_cli.artifacts.artifact import Artifact
from tipmi_cli.models.compute import Compute
from tipmi_cli.progress import is_lead, say
from tipmi_cli.training import distributed
from tipmi_cli.training.settings import Settings
from tipmi_cli.training.trainer import Trainer

Save = Callable[[Path], dict[str, Any]]
"""Writes what was trained into a folder and returns the manifest's details."""


def build_by_training(
    artifact: Artifact, settings: Settings, compute: Compute, force: bool, train: Callable[[Trainer], Save]
) -> None:
    """Every process trains; only the first saves."""

    def make(folder: Path, scratch: Path) -> dict[str, Any]:
        started, trainer = time.monotonic(), Trainer(settings, compute, scratch)
        details = train(trainer)(folder)
        trainer.write_history(folder)
        hardware = torch.cuda.get_device_name(compute.device) if compute.device.type == "cuda" else "cpu"
        return details | {
            "model": settings.model,
            "compute": {"device": hardware, "bf16": compute.bf16, "processes": distributed.size()},
            "seconds": round(time.monotonic() - started, 2),
        }

    needed = artifact.needs_building(force)
    distributed.wait_for_all()
    if needed:
        say(f"{settings.model}, {settings.epochs} epochs at {settings.lr:g} ({settings.recipe} recipe), on {compute}.")
        if is_lead():
            artifact.build(make, force)
        else:
            train(Trainer(settings, compute, artifact.scratch))
    distributed.wait_for_all()
