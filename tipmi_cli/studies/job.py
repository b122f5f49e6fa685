"""What a local worker or a Slurm job does with one stage."""

import os
import shlex
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tipmi_cli.studies.command_line import Runner
from tipmi_cli.studies.stages import Stage


@dataclass(frozen=True)
class Job:
    run: Runner
    force: bool
    keep: str
    threads: int

    def environment(self) -> dict[str, str]:
        """Sums on a CPU depend on the number of threads, so every executor sets the same, before torch is imported."""
        return dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(self.threads))

    def __call__(self, stage: Stage) -> bool:
        """Run the stage in this process, with its output in its log. True if it is then done."""
        if stage.is_blocked():
            return False
        if stage.is_done():
            return True
        with _logging_to(stage.log):
            try:
                return self._run(stage)
            except Exception:
                traceback.print_exc()
                return False

    def _run(self, stage: Stage) -> bool:
        command = stage.command(self.force)
        print(f"$ tipmi {shlex.join(command)}", flush=True)
        if self.run(command) != 0:
            return False
        if stage.rivals and self.keep != "all":
            from tipmi_cli.studies.selection import discard_weights, save_scores

            # Straight away, so that the study never holds much more than it keeps.
            save_scores(stage)
            stage.write_receipt()
            discard_weights([*stage.rivals, *stage.after], self.keep)
        else:
            stage.write_receipt()
        return True


@contextmanager
def _logging_to(path: Path) -> Iterator[None]:
    """By file descriptor, to catch what compiled libraries print too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as log:
        kept = {number: os.dup(number) for number in (1, 2)}
        for number in kept:
            os.dup2(log.fileno(), number)
        try:
            yield
        finally:
            try:
                sys.stdout.flush()
                sys.stderr.flush()
            finally:
                for number, original in kept.items():
                    os.dup2(original, number)
                    os.close(original)
