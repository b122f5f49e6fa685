"""The options of `teach`, `distill`, `mbm` and `baseline`."""

from collections.abc import Collection
from pathlib import Path
from typing import Literal

from tipmi_cli.errors import UserError
from tipmi_cli.spec import NameOrPath, Names, Table, flag, option
from tipmi_cli.training.spec import TrainingSpec

DEFAULT_FOLDS = 5
BASELINES = sorted(path.stem for path in Path(__file__).with_name("baselines").glob("[!_.]*.py"))


class TeachSpec(TrainingSpec):
    """Train teachers on the mediator, and write their soft labels."""

    command = "teach"
    stage = "methods.teach:teach"

    folds: int | None = option(f"Folds for cross-fitting; {DEFAULT_FOLDS} by default.", ge=2)
    fold: int | None = option("Train only this fold, counting from 0.", ge=0, metavar="K")
    cross_fit: bool = option("Without it, one teacher labels the rows it trained on.", True)
    loss: Literal["cross-entropy", "mse"] = option("mse is appendix E read literally.", "cross-entropy")
    view: Literal["object", "silhouette"] | None = option("With masks: the object on black, or its silhouette.")

    @property
    def fold_count(self) -> int:
        return (self.folds or DEFAULT_FOLDS) if self.cross_fit else 1

    def check(self) -> None:
        if self.folds and not self.cross_fit:
            raise UserError("--no-cross-fit trains one teacher on all rows, so it takes no --folds.")
        if (self.fold or 0) >= self.fold_count:
            raise UserError(f"--fold counts from 0 to {self.fold_count - 1}, so there is no fold {self.fold}.")
        if self.keep != "last":
            raise UserError("Teachers use no validation rows, so they cannot --keep best: leave it out.")


class RunSpec(TrainingSpec):
    stage = "methods.train:train"

    sensitivity: float | None = option(
        "Set the threshold for this validation sensitivity, not for balanced accuracy.", gt=0, le=1
    )

    @property
    def method_name(self) -> str:
        raise NotImplementedError

    def idle(self, taken: Collection[str]) -> set[str]:
        """The options that belong to other methods, given those that this one declares."""
        return set()


class DistillSpec(RunSpec):
    """Train a student that needs only the input, on the teachers' soft labels."""

    command = "distill"
    stage = "methods.train:distill"

    teacher: str | None = option("The only teacher, or else `default`.", metavar="NAME", identity=False)
    soft_labels: Table | None = option("A table of id and logits made elsewhere.", metavar="FILE", identity=False)
    plus: bool = option("Choose and add remedies that go beyond the paper.", False)
    known: Names | None = option("Remove these spare columns or shortcuts. They may have gaps.", metavar="COL[,COL]")
    find: bool | None = option("Remedy: find shortcuts in a pretrained model's features, and remove them.")
    gamma: float | None = option("Remedy: the weight of between-class error. The paper's is 1.", ge=0)
    context_swap: bool | None = option("Remedy: put each masked object, or each rationale, in another context.")
    suspect_swap: bool | None = option("Remedy: trade what looks like a shortcut between rows.")

    @property
    def method_name(self) -> str:
        """With --plus the remedies that are not named are chosen; without it, only those named are used."""
        remedies = (
            self.plus or self.gamma is not None or self.known or self.find or self.context_swap or self.suspect_swap
        )
        return "tipmi-plus" if remedies else "tipmi"

    def idle(self, taken: Collection[str]) -> set[str]:
        unused = {"plus", "gamma", "context_swap", "suspect_swap", "find"} if self.method_name == "tipmi" else set()
        return unused if self.known else unused | {"known"}

    def check(self) -> None:
        if self.soft_labels is not None and self.teacher:
            raise UserError("Pass either --teacher or --soft-labels, not both.")


class MbmSpec(RunSpec):
    """Train a mediator bottleneck model: input to mediator, then mediator to label."""

    command = "mbm"

    folds: int | None = option("Train the target on out-of-fold predictions.", ge=2, metavar="K")
    mediator_model: NameOrPath | None = option("By default --model, or T5-small to write text.")
    mediator_epochs: int | None = option("By default --epochs, unless those are a head's.", ge=1)
    mediator_lr: float | None = option("By default --lr, or 1e-3 to write text quickly.", gt=0)

    @property
    def method_name(self) -> str:
        return "mbm-cf" if self.folds else "mbm"


class BaselineSpec(RunSpec):
    """Train a method to compare with."""

    command = "baseline"

    # Each baseline's file says which of these it takes, and their defaults.
    method: str = option(f"One of {', '.join(BASELINES)}.", ..., positional=True, identity=False, metavar="METHOD")
    known: Names = option("gdro, irm, scpm, dfr: the shortcuts told, by name or as v1, v2.", metavar="NAME[,NAME...]")
    rows: Literal["all", "with-mediator"] = option("with-mediator uses the same rows as TIPMI.")
    alpha: float = option("afr, irm, mcpm, rrr, scpm: the penalty's weight.", ge=0)
    gamma: float | None = option("afr: how much more the hard rows count.", ge=0)
    eta: float = option("gdro: the step size of the group weights.", ge=0)
    adjustment: float = option("gdro: C in the bonus C / sqrt(group size).", ge=0)
    warm_up: float = option("irm: the share of steps before the penalty starts.", ge=0, le=1)
    environments: Literal["shortcut-label", "shortcut"] = option("irm: what makes an environment.")
    sigma: float = option("scpm: the kernel's bandwidth.", gt=0)
    on: Literal["features", "log-probabilities"] = option("scpm: what is penalised.")
    marginal: bool = option("scpm: do not condition on the label.", False)
    first_epochs: int | None = option("jtt: epochs of the first model.", ge=1)
    upweight: float | None = option("jtt: how much more often its errors are drawn.", ge=1)
    inverse_penalty: float | None = option("dfr: the L1 regression's C, otherwise tuned.", gt=0)

    @property
    def method_name(self) -> str:
        return self.method.lower()

    def idle(self, taken: Collection[str]) -> set[str]:
        idle = BaselineSpec.model_fields.keys() - {*RunSpec.model_fields, "method", *taken}
        if given := sorted(idle & self.given.keys()):
            raise UserError(f"{flag(given[0])} is not a setting of {self.method_name}: leave it out.")
        return idle

    def check(self) -> None:
        if self.method_name not in BASELINES:
            raise UserError(f"There is no baseline {self.method!r}. Choose one of: {', '.join(BASELINES)}.")
