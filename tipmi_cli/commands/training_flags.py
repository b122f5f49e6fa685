"""The options of every training command. None means that the file or the recipe decides."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from tipmi_cli.commands.options import DEFAULT_WORK, Force, Work

if TYPE_CHECKING:
    from tipmi_cli.methods.request import Request

PANEL = "Training"

Sensitivity = Annotated[
    float | None, Option(help="Set the threshold for this validation sensitivity, not for balanced accuracy.")
]


def setting(help: str, *names: str, **more: Any) -> Any:
    return Option(*names, help=help, rich_help_panel=PANEL, **more)


@dataclass(frozen=True)
class TrainingFlags:
    recipe: Annotated[str | None, setting("paper (appendix E) or quick. The dataset's source sets the default.")] = None
    config: Annotated[Path | None, setting("A YAML file of these options.", metavar="FILE.yaml")] = None
    model: Annotated[str | None, setting("A timm or Hugging Face name, a local folder, small-cnn or mlp.")] = None
    pretrained: Annotated[bool | None, setting("Start from the model's weights, or from random ones.")] = None
    epochs: Annotated[int | None, setting("Passes over the training rows.")] = None
    lr: Annotated[float | None, setting("Adam's learning rate, at its peak.")] = None
    batch_size: Annotated[int | None, setting("Rows per step, over all GPUs together.")] = None
    weight_decay: Annotated[float | None, setting("The L2 penalty.")] = None
    schedule: Annotated[str | None, setting("constant or one-cycle.")] = None
    keep: Annotated[str | None, setting("last epoch, or best by the method's own validation objective.")] = None
    max_length: Annotated[int | None, setting("Tokens kept of each text.")] = None
    seed: Annotated[int | None, setting("Seeds the weights, the batches and the folds; 0 by default.")] = None
    device: Annotated[str | None, setting("auto, cpu, cuda or cuda:N.")] = None
    precision: Annotated[str | None, setting("auto, bf16 or fp32. auto takes bf16 where it is native.")] = None
    name: Annotated[str | None, Option(help="The name to save it under.")] = None
    work: Work = DEFAULT_WORK
    force: Force = False

    def request(self, **options: Any) -> Request:
        """`options` are the command's own, which a file may give as well."""
        from tipmi_cli.methods.request import Request

        flags = {name: value for name, value in asdict(self).items() if name not in ("config", "work", "force")}
        return Request.of(self.work, self.config, flags | options, self.force)
