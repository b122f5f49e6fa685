"""The options of every `prepare` command."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from tipmi_cli.commands.options import DEFAULT_WORK, Force, Work, listed
from tipmi_cli.errors import UserError

if TYPE_CHECKING:
    from tipmi_cli.data.examples import Source

MIN_SIZE, MAX_SIZE = 16, 2048


@dataclass(frozen=True)
class PrepareFlags:
    size: Annotated[
        int | None, Option(min=MIN_SIZE, max=MAX_SIZE, metavar="PX", help="The side of the stored images.")
    ] = None
    shortcuts: Annotated[
        str | None,
        Option(
            metavar="NAME[,NAME]",
            help="Shortcuts to inject: background, squares, black-box, white-box, tint, the-be, a-to, suffix, or none.",
        ),
    ] = None
    correlation: Annotated[
        str | None,
        Option(
            metavar="P[,P]",
            help="P(V=1|Y=1) = P(V=0|Y=0) in training; 0.9 for injected shortcuts. Observed ones are subsampled to it.",
        ),
    ] = None
    seed: Annotated[int, Option(min=0, max=2**32 - 1, help="Seeds the split and the shortcut draw.")] = 0
    shared: Annotated[
        Path | None,
        Option(file_okay=False, metavar="DIR", help="Keep the decoded source and teachers here, for many workspaces."),
    ] = None
    work: Work = DEFAULT_WORK
    force: Force = False

    def shortcut_names(self) -> list[str] | None:
        """None if the user left the choice to the source."""
        if self.shortcuts is None:
            return None
        names = listed(self.shortcuts.lower())
        return [] if names == ["none"] else names

    def correlations(self) -> list[float]:
        try:
            return [float(part) for part in listed(self.correlation or "")]
        except ValueError:
            raise UserError(f"--correlation takes one or two numbers such as 0.9, not {self.correlation!r}.") from None

    def prepare(self, source: Source, mediator_leak: float | None = None) -> None:
        from tipmi_cli.data.prepare import prepare

        prepare(
            source,
            self.work,
            seed=self.seed,
            shortcuts=self.shortcut_names(),
            correlations=self.correlations(),
            mediator_leak=mediator_leak,
            shared=self.shared,
            force=self.force,
        )
