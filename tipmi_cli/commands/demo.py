from pathlib import Path

from tipmi_cli.commands.options import Work


def command(work: Work = Path("tipmi-demo")) -> None:
    """See TIPMI beat plain training on digits with two shortcuts. Offline, in under a minute."""
    from tipmi_cli.studies.demo import demo

    demo(work)
