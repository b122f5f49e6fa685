"""The options of every training command. Flags beat the file, and the file beats the recipe."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from tipmi_cli.errors import UserError, explained
from tipmi_cli.spec import ArtifactSpec, ComputeSpec, NameOrPath, Seed, keywords, option


def setting(help: str, default: Any = None, **more: Any) -> Any:
    """Without a default here, the recipe gives one before anything is trained."""
    return option(help, default, panel="Training", **more)


class TrainingSpec(ArtifactSpec, ComputeSpec):
    recipe: Literal["standard", "quick", "paper"] = setting("What the rest default to. Your own data gets standard.")
    config: Path | None = setting("A YAML file of these options.", metavar="FILE.yaml", identity=False)
    model: NameOrPath = setting("A timm or Hugging Face name, a local folder, small-cnn or mlp.", min_length=1)
    pretrained: bool = setting("Start from the model's weights, or from random ones.", True)
    tune: Literal["all", "head"] = setting("head keeps the model frozen, and caches its features.", implied="all")
    augment: Literal["none", "light", "strong"] = setting("Random changes to images.", implied="none")
    resolution: int | None = setting("The side at which the network sees images.", ge=16, le=2048, metavar="PX")
    epochs: int = setting("Passes over the training rows.", ge=1)
    lr: float = setting("Adam's learning rate, at its peak.", gt=0)
    batch_size: int = setting("Rows per step, over all GPUs together.", 32, ge=2)
    weight_decay: float = setting("The L2 penalty.", ge=0)
    schedule: Literal["constant", "one-cycle"] = setting("How the learning rate changes.")
    keep: Literal["last", "best"] = setting("The epoch to keep; best is by the method's own objective.", "last")
    max_length: int | None = setting("Tokens kept of each text.", ge=4, le=8192)
    seed: Seed = setting("Seeds the weights, the batches and the folds.", 0)
    name: str | None = option("The name to save it under.", identity=False)
    tensorboard: Path | None = option("Write curves for TensorBoard here.", metavar="DIR", identity=False)

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        flags = {name: value for name, value in given.items() if value is not None}
        if (config := flags.pop("config", None)) is None:
            return super().parse(flags)
        from tipmi_cli.store.yaml_files import read_yaml

        with explained():
            options = keywords(read_yaml(Path(config)))
        if "config" in options:
            raise UserError(f"{config} cannot name another config file.")
        return super().parse(options | flags)
