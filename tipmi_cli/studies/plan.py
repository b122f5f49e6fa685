"""From a study to its stages: a workspace for each source, setting and seed, sharing what they have in common."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from tipmi_cli.data.spec import PrepareSpec
from tipmi_cli.errors import UserError
from tipmi_cli.evaluation.spec import EvaluateSpec
from tipmi_cli.methods.specs import BASELINES, DEFAULT_FOLDS, BaselineSpec, DistillSpec, MbmSpec, RunSpec, TeachSpec
from tipmi_cli.sources.custom import sites_of
from tipmi_cli.sources.specs import CustomSpec, source_spec
from tipmi_cli.spec import Spec, flag
from tipmi_cli.store.fingerprints import fingerprint
from tipmi_cli.store.workspace import Workspace
from tipmi_cli.studies.estimates import shape_of
from tipmi_cli.studies.file import MAX_PARTS, Study, StudySource, naming
from tipmi_cli.studies.job import BALANCED, RULES
from tipmi_cli.studies.stages import Stage

MAX_RUNS = 20_000
MAX_FOLDS = 100
SPECS: dict[str, tuple[type[RunSpec], dict[str, Any]]] = {
    "tipmi": (DistillSpec, {}),
    "tipmi-nc": (DistillSpec, {}),
    "tipmi-plus": (DistillSpec, {"plus": True}),
    "mbm": (MbmSpec, {}),
    "mbm-cf": (MbmSpec, {"folds": DEFAULT_FOLDS}),
}
"""Any other method is a baseline."""
SET_BY_THE_STUDY = ("work", "shared", "seed", "name", "force", "config", "fold", "cross_fit", "teacher", "soft_labels")
MAY_BE_PATHS = ("model", "mediator_model", "summarizer", "reviews")
"""These take a name on the hub too."""
COMPUTE = ("device", "precision")


@dataclass(frozen=True)
class Candidate:
    """One point of a method's grid."""

    method: str
    """What the study calls it."""
    name: str
    spec: RunSpec
    rule: str


@dataclass
class Trial:
    """One workspace."""

    source: str
    setting: str
    seed: int
    prepare: Stage
    evaluation: Stage
    wanted: Collection[str]
    """The methods to run now. What the others have finished is evaluated and reported all the same."""
    part: str = ""
    """The fold or the site that it tests on, of so many `parts`."""
    parts: int = 1
    teaching: list[Stage] = field(default_factory=list)
    runs: dict[str, list[Stage]] = field(default_factory=dict)
    """Each method's grid."""

    @property
    def stages(self) -> list[Stage]:
        runs = sorted((run for method in self.wanted for run in self.runs[method]), key=lambda run: bool(run.after))
        needed = {stage for run in runs for need in run.needs for stage in (need, *need.needs)}
        return [self.prepare, *filter(needed.__contains__, self.teaching), *runs, self.evaluation] if runs else []


def plan(study: Study, part: Study, file: Path, work: Path) -> list[Trial]:
    """Every spec is parsed here, so that a mistake shows before any work is done. Only `part` is to be run."""
    chosen = {name: own for name, own in part.experiments().items() if own.settings and own.methods}
    if not chosen:
        raise UserError(f"{file} leaves nothing to run. Give it `methods:`, and check `only:` and --only.")
    planners = [_Planner(name, source, file, work) for name, source in study.experiments().items()]
    planners = [planner for planner in planners if planner.source.settings and planner.source.methods]
    count = len(study.seeds) * sum(
        planner.count(chosen[planner.name]) for planner in planners if planner.name in chosen
    )
    if count > MAX_RUNS:
        raise UserError(
            f"{file} asks for {count:,} runs, and a study takes {MAX_RUNS:,}. Shrink its grids or split it."
        )
    return [trial for it in planners for trial in it.trials(study.seeds, chosen.get(it.name, StudySource()))]


@dataclass
class _Planner:
    name: str
    source: StudySource
    file: Path
    work: Path
    firsts: dict[str, Stage] = field(default_factory=dict)
    """The first stage to do each piece of shared work. The others wait, and link to what it made."""

    def count(self, part: StudySource) -> int:
        def size(method: str) -> int:
            options = part.train | part.methods[method]
            teachers = _axes(part.teach) if str(options.get("method", method)).startswith("tipmi") else {}
            return prod(map(len, [*_axes(options).values(), *teachers.values()]))

        return len(part.settings) * (part.cross_validate or 1) * sum(map(size, part.methods))

    def trials(self, seeds: list[int], part: StudySource) -> Iterator[Trial]:
        with naming(f"{self.file}: source {self.name}"):
            source = source_spec(str(self.source.source))
        prepares = {
            setting: self._spec(f"setting {setting}", source, self.source.prepare | own)
            for setting, own in self.source.settings.items()
        }
        teachers: dict[str, TeachSpec] = {}
        first = next(iter(prepares.values()))
        candidates = [found for method in self.source.methods for found in self._candidates(method, first, teachers)]
        scoring = {key: value for key, value in self.source.train.items() if key in COMPUTE and isinstance(value, str)}
        evaluate = self._spec("train", EvaluateSpec, scoring)
        with naming(f"{self.file}: source {self.name}"):
            parts = {setting: self._parts(spec) for setting, spec in prepares.items()}
        for setting, seed, (tested, spec) in (
            (it, seed, own) for it in parts for seed in seeds for own in parts[it].items()
        ):
            folder = _named(f"seed-{seed}", {"test": tested} if tested else {})
            workspace = Workspace(self.work / "workspaces" / self.name / setting / folder)
            place = {"seed": seed, "work": workspace.root}
            trial = Trial(
                self.name,
                setting,
                seed,
                Stage("prepare", spec.changed(**place, shared=self.work / "shared"), workspace.dataset),
                Stage("evaluate", evaluate.changed(work=workspace.root), workspace.evaluation / "summary.csv"),
                part.methods if setting in part.settings else (),
                tested,
                len(parts[setting]),
            )
            self._is_first(trial, trial.prepare, spec.size)
            taught = {name: self._teach(trial, own.changed(**place, name=name)) for name, own in teachers.items()}
            self._add_runs(trial, candidates, taught)
            yield trial

    def _parts(self, spec: PrepareSpec) -> dict[str, PrepareSpec]:
        """A dataset for each test fold or site of the protocol."""
        count, column = self.source.cross_validate, self.source.leave_out
        if not (count or column):
            return {"": spec}
        if (count and column) or not isinstance(spec, CustomSpec) or spec.hold_out or spec.test_fold:
            raise UserError("cross-validate or leave-out, not both, takes a custom source and chooses its test rows.")
        if count:
            return {f"fold {fold}": spec.changed(test_fold=f"{fold}/{count}") for fold in range(count)}
        if not 2 <= len(sites := sites_of(spec.changed(hold_out=f"{column}=?"))) <= MAX_PARTS:
            raise UserError(f"leave-out takes a column of 2 to {MAX_PARTS} values, and {column!r} has {len(sites):,}.")
        return {site: spec.changed(hold_out=f"{column}={site}") for site in sites}

    def _is_first(self, trial: Trial, stage: Stage, *work: object) -> bool:
        first = self.firsts.setdefault(fingerprint(stage.name, *work), stage) if trial.wanted else stage
        stage.after += [first] * (first is not stage)
        return first is stage

    def _teach(self, trial: Trial, spec: TeachSpec) -> Stage:
        """The first workspace with these teacher inputs trains the folds side by side."""
        workspace, name = trial.prepare.workspace, str(spec.name)
        folds = [workspace.teacher(name) / f"fold-{fold}" for fold in range(spec.fold_count)]
        stage = Stage(f"teach-{name}", spec, workspace.soft_labels(name), [trial.prepare], others=folds)
        if self._is_first(trial, stage, _seen_by_teachers(trial.prepare.spec)) and len(folds) > 1:
            for fold, output in enumerate(folds):
                stage.needs.append(Stage(f"{stage.name}-{fold}", spec.changed(fold=fold), output, [trial.prepare]))
        trial.teaching += [*stage.needs[1:], stage]
        return stage

    def _add_runs(self, trial: Trial, candidates: list[Candidate], taught: dict[str, Stage]) -> None:
        from tipmi_cli.methods.method import find_method

        workspace, l2_runs, followers = trial.prepare.workspace, [], []
        for found in candidates:
            spec = found.spec.changed(seed=trial.seed, name=found.name, work=workspace.root)
            needs = [trial.prepare, *([taught[teacher]] if (teacher := spec.given.get("teacher")) else [])]
            run, method = (
                Stage(f"run-{found.name}", spec, workspace.run(found.name), needs),
                find_method(spec.method_name),
            )
            run.grid = trial.runs.setdefault(found.method, [])
            run.rule, run.own_rule = found.rule, method.selection
            run.evaluation, run.wanted = trial.evaluation, found.method in trial.wanted
            run.grid.append(run)
            trial.evaluation.after.append(run)
            l2_runs += [run] * (spec.method_name == "l2")
            followers += [run] * method.from_l2
        for l2, follower in product(l2_runs, followers):
            l2.followers.append(follower)
            follower.after.append(l2)

    def _candidates(self, method: str, prepare: PrepareSpec, teachers: dict[str, TeachSpec]) -> Iterator[Candidate]:
        """A student's grid is crossed with the teachers', which are added to `teachers`."""
        options = self.source.train | self.source.methods[method]
        kind, part = str(options.pop("method", method)).lower(), f"method {method}"
        rule = str(options.pop("select", BALANCED)).lower().replace("_", "-")
        if kind not in (*SPECS, *BASELINES):
            names = ", ".join([*SPECS, *BASELINES])
            raise UserError(f"{self.file}: {part}: there is no such method. Name one with `method:`: {names}.")
        spec, implied = SPECS.get(kind, (BaselineSpec, {"method": kind}))
        if rule not in (allowed := RULES if spec is MbmSpec else RULES[:-1]):
            raise UserError(f"{self.file}: {part}: select takes {' or '.join(allowed)}, not {rule}.")
        own = dict(self._teachers(kind != "tipmi-nc", prepare)) if spec is DistillSpec else {}
        teachers |= own
        for point, teacher in product(_points(options), list(own) or [""]):
            parsed = self._spec(part, spec, implied | options | point).changed(teacher=teacher or None)
            taught = {"teacher": teacher.partition(",")[2]} if len(own) > 1 else {}
            yield Candidate(method, _named(method, point | taught), parsed, rule)

    def _teachers(self, cross_fit: bool, prepare: PrepareSpec) -> Iterator[tuple[str, TeachSpec]]:
        inherited = {key: value for key, value in self.source.train.items() if key in ("recipe", *COMPUTE)}
        if inherited.get("precision") == "bf16" and shape_of(prepare).mediator == "numbers":
            del inherited["precision"]  # It is meant for the students: a teacher of numbers has only float32.
        options = {key: value for key, value in (inherited | self.source.teach).items() if cross_fit or key != "folds"}
        for point in _points(options):
            spec = self._spec("teach", TeachSpec, options | point)
            if spec.fold_count > MAX_FOLDS:
                raise UserError(f"{self.file}: teach takes from 2 to {MAX_FOLDS} folds, not {spec.fold_count}.")
            yield _named("default" if cross_fit else "nc", point), spec.changed(cross_fit=cross_fit and None)

    def _spec[Parsed: Spec](self, part: str, spec: type[Parsed], options: dict[str, Any]) -> Parsed:
        """Paths are relative to the file, and `no-pretrained: true` is `pretrained: false`."""
        values = {}
        with naming(f"{self.file}: source {self.name}, {part}"):
            for key, value in options.items():
                name = key.removeprefix("no_")
                if name in SET_BY_THE_STUDY:
                    raise UserError(f"a study takes the place of {flag(key)}. Leave it out.")
                if name not in spec.model_fields or (name != key and spec.types(name) != [bool]):
                    offered = ", ".join(flag(it)[2:] for it in spec.model_fields if it not in SET_BY_THE_STUDY)
                    raise UserError(f"`tipmi {spec.command}` has no option {flag(key)[2:]}. It has: {offered}.")
                path = self.file.absolute().parent / os.path.expanduser(str(value))
                if isinstance(value, str) and (Path in spec.types(name) or (name in MAY_BE_PATHS and path.exists())):
                    value = path
                values[name] = value if name == key else _negated(value)
            return spec.parse(values)


def _negated(switch: Any) -> Any:
    with suppress(ValidationError):
        return not TypeAdapter(bool).validate_python(switch)
    return switch


def _axes(options: dict[str, Any]) -> dict[str, list[str]]:
    """Every list is a grid, but for `known`, which takes several values at once."""
    return {key: list(dict.fromkeys(it)) for key, it in options.items() if isinstance(it, list) and key != "known"}


def _points(options: dict[str, Any]) -> list[dict[str, str]]:
    axes = _axes(options)
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def _named(stem: str, point: dict[str, str]) -> str:
    name = ",".join([stem, *(f"{key}={value}" for key, value in sorted((flag(it)[2:], point[it]) for it in point))])
    safe = re.sub(r"[^\w.+=,-]", "-", name)[:100]
    return safe if safe == name else f"{safe},{fingerprint(name)[:6]}"


def _seen_by_teachers(prepare: Spec) -> str:
    """`prepare`'s options, less those that only paint the input. This only orders stages; fingerprints decide."""
    follows_shortcut = {"mediator_leak", "shortcut_column", "waterbirds_dir", "task"} & prepare.given.keys()
    painting = ("work", "shortcuts", "backgrounds", *["correlation"] * (not follows_shortcut))
    return str({key: value for key, value in prepare.given.items() if key not in painting})
