"""The options of `audit`."""

from typing import Literal

from tipmi_cli.errors import UserError
from tipmi_cli.spec import ComputeSpec, NameOrPath, option


class AuditSpec(ComputeSpec):
    """Find the shortcuts in the data, and show which of them each run leans on."""

    command = "audit"
    stage = "auditing.audit:audit"
    prints = True

    runs: list[NameOrPath] = option(
        "By default the workspace's runs; without any, the data alone.", [], positional=True, metavar="[RUN]..."
    )
    on: Literal["val", "test"] = option("The rows that runs are judged on. Choose nothing by test rows.", "val")
    teacher: str | None = option("The only teacher, or else `default`.", metavar="NAME")
    model: NameOrPath | None = option("The pretrained model whose features are searched.", min_length=1)
    find: bool = option("Search for shortcuts that nobody named.", True)
    samples: bool = option("Show examples in report.html. A copy without them is always written.", True)

    def check(self) -> None:
        if self.model and not self.find:
            raise UserError("--model is for the search that --no-find leaves out. Pass one of them.")
