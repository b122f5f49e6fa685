"""The options of `study`, `fetch` and `demo`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from tipmi_cli.errors import UserError
from tipmi_cli.evaluation.spec import SAMPLES_HELP
from tipmi_cli.spec import ArtifactSpec, Listed, NameOrPath, Spec, option


def only_these() -> Any:
    return option("Take only these of the file's sources, settings or methods.", [], metavar="NAME[,NAME]")


class StudySpec(ArtifactSpec):
    """Run a grid of sources, shortcut settings, methods and seeds, here or on Slurm, and report the means."""

    command = "study"
    stage = "studies.study:study"
    prints = True

    file: Path = option("Sources, settings, methods and seeds.", ..., positional=True, metavar="FILE.yaml")
    on: Literal["local", "slurm"] = option("Where the stages run.", "local")
    dry_run: bool = option("Print the plan, its size and its commands; run nothing.", False)
    only: Annotated[list[str], Listed] = only_these()
    jobs: int | None = option("Local stages at a time; by default one per GPU, or up to 8 on the CPU.", ge=1, le=256)
    samples: bool | None = option(SAMPLES_HELP)

    def check(self) -> None:
        if self.on == "slurm" and self.jobs is not None:
            raise UserError("--jobs applies to --on local. On Slurm, set `parallel:` under the file's `slurm:`.")


class FetchSpec(Spec):
    """Download pretrained weights to the Hugging Face cache, for nodes without internet."""

    command = "fetch"
    stage = "studies.study:fetch"
    prints = True

    wanted: list[NameOrPath] = option(
        "Models by name, or study files.", ..., positional=True, metavar="MODEL...|FILE.yaml"
    )
    only: Annotated[list[str], Listed] = only_these()


class DemoSpec(Spec):
    """See TIPMI beat plain training on digits with two shortcuts. Offline, in under a minute."""

    command = "demo"
    stage = "studies.study:demo"
    prints = True

    work: Path = option("The workspace. TIPMI_WORK sets it too.", Path("tipmi-demo"), metavar="DIR")
