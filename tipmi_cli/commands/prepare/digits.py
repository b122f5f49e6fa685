from tipmi_cli.commands.options import flattened
from tipmi_cli.commands.prepare.flags import PrepareFlags


@flattened
def command(flags: PrepareFlags) -> None:
    """Handwritten digits on two kinds of background, with squares. Needs no download."""
    from tipmi_cli.sources.digits import digits_source

    flags.prepare(digits_source(flags.size))
