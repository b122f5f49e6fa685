"""The study file: sources, shortcut settings, methods with their grids, and seeds."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from tipmi_cli.errors import UserError
from tipmi_cli.spec import flag, keywords
from tipmi_cli.store.yaml_files import read_yaml

MAX_SEEDS = 1000
MAX_PARTS = 100


def _mapping(value: Any) -> Any:
    """`l2:` with nothing after it is an empty mapping, and `[l2, tipmi]` a mapping of empty ones."""
    if isinstance(value, list) and all(isinstance(name, str) for name in value):
        return dict.fromkeys(value, "")
    return {} if value == "" else value


def _options(value: Any) -> Any:
    """Options are spelt as on the command line, with or without the dashes in front, or with underscores."""
    if not isinstance(value, dict):
        return {} if value == "" else value
    options = keywords(value)
    if empty := [key for key, given in options.items() if not given or (isinstance(given, list) and "" in given)]:
        raise ValueError(f"{flag(empty[0])[2:]} has no value")
    return options


def _seeds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not (value.isdecimal() and 1 <= int(value) <= MAX_SEEDS):
        raise ValueError(f"give a count from 1 to {MAX_SEEDS}, or a list such as [0, 1, 2]")
    return range(int(value))


def _distinct(seeds: list[int]) -> list[int]:
    if len(set(seeds)) < len(seeds):
        raise ValueError("a seed is given twice")
    return seeds


def _minutes(value: Any) -> int:
    match = re.fullmatch(r"(\d+)|(?:(\d+)-)?(\d+):(\d\d):(\d\d)", str(value))
    if not match:
        raise ValueError("give minutes, HH:MM:SS or D-HH:MM:SS")
    alone, days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return alone + (days * 24 + hours) * 60 + minutes + (seconds > 0)


Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.+-]{0,59}$")]
Line = Annotated[str, Field(pattern=r"^[^\r\n]+$")]
Options = Annotated[dict[str, str | list[str]], BeforeValidator(_options)]
Named = Annotated[dict[Name, Options], BeforeValidator(_mapping)]
NameList = Annotated[list[Name], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class Strict(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, alias_generator=lambda name: name.replace("_", "-"), validate_by_name=True
    )


class Experiment(Strict):
    """What the file gives for all sources, and each source may add to or override."""

    settings: Named = {}
    methods: Named = {}
    train: Options = {}
    teach: Options = {}
    cross_validate: Annotated[int, Field(ge=2, le=MAX_PARTS)] | None = None
    leave_out: Line | None = None


class StudySource(Experiment):
    source: Name | None = None
    prepare: Options = {}


class Only(Strict):
    sources: NameList = []
    settings: NameList = []
    methods: NameList = []


class Slurm(Strict):
    partition: Line | None = None
    account: Line | None = None
    qos: Line | None = None
    constraint: Line | None = None
    time: Annotated[int, BeforeValidator(_minutes), Field(ge=3)] = 240
    gpus: Annotated[str, Field(pattern=r"^(0|([\w.-]+:)?1)$")] = "0"
    cpus: Annotated[int, Field(ge=1)] | None = None
    memory: Annotated[str, Field(pattern=r"^\d+([KMGTkmgt][Bb]?)$")] | None = None
    parallel: Annotated[int, Field(ge=1)] = 256
    setup: list[Line] = []


class Study(Experiment):
    title: str = ""
    sources: Annotated[
        dict[Name, Annotated[StudySource, BeforeValidator(_mapping)]], BeforeValidator(_mapping), Field(min_length=1)
    ]
    seeds: Annotated[list[int], BeforeValidator(_seeds), AfterValidator(_distinct), Field(min_length=1)] = [0]
    only: Only = Only()
    keep: Annotated[Literal["all", "selected", "none"], BeforeValidator(lambda value: str(value).lower())] = "all"
    slurm: Slurm = Slurm()
    threads: int = Field(default_factory=lambda given: given["slurm"].cpus or 1, ge=1, le=256)

    def experiments(self) -> dict[str, StudySource]:
        """Each chosen source, with what the file gives for all of them filled in."""
        return {
            name: StudySource(
                source=own.source or name,
                prepare=own.prepare,
                train=self.train | own.train,
                teach=self.teach | own.teach,
                settings=_merged(self.settings, own.settings, self.only.settings, {"default": {}}),
                methods=_merged(self.methods, own.methods, self.only.methods, {}),
                **(own if own.cross_validate or own.leave_out else self).model_dump(
                    include={"cross_validate", "leave_out"}
                ),
            )
            for name, own in self.sources.items()
            if name in (self.only.sources or [name])
        }

    def names(self) -> dict[str, list[str]]:
        parts = [self, *self.sources.values()]
        return {
            "sources": list(self.sources),
            "settings": list({name: None for part in parts for name in part.settings}),
            "methods": list({name: None for part in parts for name in part.methods}),
        }


def read_study(path: Path, only: Sequence[str] = ()) -> tuple[Study, Study]:
    """The file's study, and its part with only these sources, settings or methods."""
    content = read_yaml(path)
    if (base := content.pop("extends", None)) is not None:
        # Paths in both files are then relative to one folder.
        if not isinstance(base, str) or not base or Path(base).name != base:
            raise UserError(f"{path}: extends takes the name of a file in the same folder.")
        content = read_yaml(path.with_name(base)) | content
    try:
        with naming(path):
            study = Study.model_validate(content)
    except ValidationError as error:
        mistakes = [found for found in error.errors() if found["type"] != "default_factory_not_called"]
        problems = [f"{'.'.join(map(str, found['loc']))}: {_reworded(found)}" for found in mistakes]
        raise UserError(f"{path}: {'; '.join(problems[:8])}.") from None
    known, chosen = study.names(), study.only.model_dump()
    for kind, names in chosen.items():
        if unknown := [name for name in names if name not in known[kind]]:
            raise UserError(f"{path}: only.{kind} names {unknown[0]}, but the {kind} are {', '.join(known[kind])}.")
    offered = {kind: chosen[kind] or known[kind] for kind in known}
    everything = [name for names in offered.values() for name in names]
    if unknown := [name for name in only if name not in everything]:
        raise UserError(f"--only {unknown[0]}: {path} has {', '.join(everything)}.")
    narrowed = {kind: [name for name in only if name in offered[kind]] or chosen[kind] for kind in known}
    study = study.model_copy(update={"title": study.title or path.stem})
    return study, study.model_copy(update={"only": Only(**narrowed)})


@contextmanager
def naming(place: object) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{place}: {error}") from None


def _merged(shared: dict, own: dict, only: list[str], default: dict) -> dict:
    merged = {name: shared.get(name, {}) | own.get(name, {}) for name in shared | own} or default
    return {name: merged[name] for name in dict.fromkeys(only or merged) if name in merged}


def _reworded(problem: Any) -> str:
    words = {
        "extra_forbidden": "there is no such key here",
        "missing": "this key is needed",
        "model_type": "expected lines of the form `name: value`",
    }
    return words.get(problem["type"], problem["msg"].removeprefix("Value error, "))
