"""What the user asked a training command for, resolved into settings."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tipmi_cli.artifacts.workspace import Workspace
from tipmi_cli.artifacts.yaml_files import read_yaml
from tipmi_cli.data.dataset import Dataset, open_dataset
from tipmi_cli.errors import UserError
from tipmi_cli.models.compute import Compute
from tipmi_cli.models.hub import model_identity
from tipmi_cli.training import distributed
from tipmi_cli.training.compute import choose_compute
from tipmi_cli.training.settings import Options, Settings, Task, parse, recipe_values

PLACEMENT = ("name", "device")
"""Given like settings, but no part of an artifact's identity."""


@dataclass(frozen=True)
class Request:
    work: Path
    given: dict[str, Any] = field(default_factory=dict)
    """Settings and method options by name, only those that the user gave."""
    force: bool = False

    @staticmethod
    def of(work: Path, config: Path | None, flags: dict[str, Any], force: bool) -> Request:
        given: dict[str, Any] = {}
        for key, value in (read_yaml(config) if config else {}).items():
            name = key.strip().lower().lstrip("-").replace("-", "_")
            if name in given:
                raise UserError(f"{config} gives {key} twice.")
            given[name] = value
        return Request(work, given | {name: value for name, value in flags.items() if value is not None}, force)

    def without(self, names: Collection[str]) -> Request:
        return replace(self, given={name: value for name, value in self.given.items() if name not in names})

    @property
    def workspace(self) -> Workspace:
        return Workspace(self.work)

    def dataset(self) -> Dataset:
        return open_dataset(self.workspace.dataset)

    def name(self, default: str) -> str:
        return str(self.given.get("name", default))

    def compute(self, settings: Settings) -> Compute:
        compute = choose_compute(str(self.given.get("device", "auto")), settings.precision)
        distributed.join(compute.device)
        return compute

    def options[Parsed: Options](self, kind: type[Parsed], command: str) -> Parsed:
        """Everything that is not a common setting, so that a name which nothing takes is refused here."""
        own = {name: value for name, value in self.given.items() if name not in (*Settings.model_fields, *PLACEMENT)}
        return parse(kind, own, command)

    def recipe(self, dataset: Dataset, task: Task) -> dict[str, Any]:
        model = self.given.get("model")
        recipe = self.given.get("recipe", dataset.manifest.details["recipe"])
        return recipe_values(recipe, task, model if isinstance(model, str) else None)

    def settings(self, recipe: dict[str, Any], reads_text: bool, command: str) -> Settings:
        if "max_length" in self.given and not reads_text:
            raise UserError(f"--max-length applies to text, and {command} reads none here: leave it out.")
        common = {name: value for name, value in self.given.items() if name in Settings.model_fields}
        return parse(Settings, recipe | common, command)


def identity(settings: Settings, options: Options) -> dict[str, Any]:
    """The requested settings as a manifest compares them, with model folders replaced by their content."""
    values = settings.model_dump(mode="json") | options.model_dump(mode="json")
    return values | {key: model_identity(values[key]) for key in ("model", "mediator_model") if values.get(key)}
