"""The options of every `prepare` command."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any, ClassVar

from pydantic import Field

from tipmi_cli.spec import ArtifactSpec, Listed, Names, Seed, option

Probability = Annotated[float, Field(ge=0, le=1)]


class PrepareSpec(ArtifactSpec):
    stage = "data.prepare:prepare"
    reader: ClassVar[str]
    """The function from the spec to its `Source`, as `module:name`."""

    size: int | None = option("The side of the stored images.", ge=16, le=2048, metavar="PX")
    shortcuts: Names | None = option(
        "Shortcuts to inject: background, squares, black-box, white-box, tint, the-be, a-to, suffix, or none.",
        metavar="NAME[,NAME...]",
    )
    correlation: Annotated[list[Probability], Listed] | None = option(
        "P(V=1|Y=1) = P(V=0|Y=0) in training; 0.9 for injected shortcuts. Observed ones are subsampled to it.",
        metavar="P[,P...]",
    )
    seed: Seed = option("Seeds the split and the shortcut draw.", 0)
    shared: Path | None = option(
        "Keep the decoded source and teachers here, for many workspaces.", metavar="DIR", identity=False
    )

    def source(self) -> Any:
        return resolve_name(f"tipmi_cli.{self.reader}")(self)

    def injected(self, default: tuple[str, ...] = ()) -> list[str]:
        names = [name.lower() for name in self.shortcuts or default]
        return [] if names == ["none"] else names
