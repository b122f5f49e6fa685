from pathlib import Path
from typing import Annotated

from typer import Option

from tipmi_cli.commands.options import flattened
from tipmi_cli.commands.prepare.flags import PrepareFlags


@flattened
def command(
    flags: PrepareFlags,
    oai_dir: Annotated[
        Path, Option(metavar="DIR", help="The OAI image download: unpacked, still zipped, or a custom NDA package.")
    ],
    tables_dir: Annotated[
        Path | None, Option(metavar="DIR", help="The unzipped X-ray readings, if they are not under --oai-dir.")
    ] = None,
    visit: Annotated[str, Option(help="A code or months: V00, V01, V03, ... or 0, 12, 24, 36, 48, 72, 96.")] = "V01",
    mediator_leak: Annotated[
        float | None, Option(min=0, max=1, metavar="P", help="Let the shortcut influence the mediator (appendix F.5).")
    ] = None,
) -> None:
    """Knee X-rays from the Osteoarthritis Initiative, with joint space widths as the mediator."""
    from tipmi_cli.sources.koa.source import koa_source

    flags.prepare(koa_source(oai_dir, tables_dir, visit, flags.size), mediator_leak)
