"""What might be a shortcut: the user's spare columns, measured properties, and what the search finds."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from tipmi_cli.auditing.association import association
from tipmi_cli.auditing.evidence import Evidence
from tipmi_cli.data.columns import FEWEST_ROWS, encoded, typed
from tipmi_cli.data.examples import PROPERTY_PREFIX
from tipmi_cli.methods.plus.shortcuts import found_in
from tipmi_cli.methods.plus.suspects import judged_suspects
from tipmi_cli.modalities.properties import properties
from tipmi_cli.modalities.values import Numbers

MATCH = 0.4
SAME = 0.8
"""A candidate is all but another one if that explains this share of its variance."""


@dataclass(frozen=True, eq=False)
class Candidate:
    name: str
    kind: Literal["column", "property", "region", "found"]
    values: pd.Series
    """For each row of the evidence."""
    about: str = ""
    scores: np.ndarray | None = None
    """Of a found one: how strongly each input shows it."""
    column: str | None = None
    """What `--known` would take."""

    @cached_property
    def encoded(self) -> np.ndarray:
        return encoded(self.values)

    def follows_from(self, other: Candidate) -> bool:
        own, given = (pd.DataFrame(it.encoded).pipe(lambda it: it - it.mean()).fillna(0) for it in (self, other))
        explained = given.to_numpy() @ np.linalg.lstsq(given, own)[0]
        return bool(np.square(explained).sum() > SAME * np.square(own.to_numpy()).sum())


def candidates(evidence: Evidence) -> list[Candidate]:
    """Those that vary. Names and free text drop out here, since none of their values is common."""
    every = list(filter(_varies, _columns(evidence)))
    every += [_matched(it, every, evidence) for it in _found(evidence)]
    taken = {it.name for it in every}
    every += [replace(it, name=it.name + " (measured)" * (it.name in taken)) for it in _properties(evidence)]
    return list(filter(_varies, every))


def _varies(candidate: Candidate) -> bool:
    return candidate.values.nunique() > 1 and candidate.encoded.shape[1] > 0


def _matched(found: Candidate, columns: list[Candidate], evidence: Evidence) -> Candidate:
    """With the user's own name for it, if a column goes with it within the classes."""
    fit = evidence.studied
    rows = evidence.groups[fit], evidence.labels[fit]
    lows = {it: association(found.encoded[fit], it.encoded[fit], *rows).low for it in columns}
    if not (close := [it for it in columns if lows[it] >= MATCH]):
        return found
    best = max(close, key=lows.__getitem__)
    return replace(found, about=f"{found.about}; it goes with {best.name!r}", column=best.column)


def _columns(evidence: Evidence) -> Iterator[Candidate]:
    dataset = evidence.dataset
    named = [shortcut.name for shortcut in dataset.shortcuts.values()]
    plumbing = {dataset.manifest.settings.get(part) for part in ("group", "split")} - set(named)
    for name in dict.fromkeys([*named, *(name for name in dataset.columns if name not in plumbing)]):
        values = dataset.described(name).iloc[evidence.positions].reset_index(drop=True)
        yield Candidate(name, "column", values, column=name)
        if values.isna().sum() >= FEWEST_ROWS:
            yield Candidate(f"gaps in {name}", "column", _two_kinds(values.isna(), "filled", "empty"))


def _properties(evidence: Evidence) -> Iterator[Candidate]:
    for name, values in properties(evidence.inputs).items():
        yield Candidate(name, "property", values)
    stored = evidence.dataset.examples.iloc[evidence.positions].reset_index(drop=True)
    for name, values in stored.filter(regex=f"^{PROPERTY_PREFIX}").items():
        own = values if values.dtype.kind == "f" else typed(values)
        yield Candidate(name.removeprefix(PROPERTY_PREFIX), "property", own)


def _found(evidence: Evidence) -> Iterator[Candidate]:
    if not evidence.spec.find:
        return
    inputs, fit = evidence.inputs, evidence.studied
    if isinstance(inputs, Numbers):
        if np.isnan(evidence.teacher[fit]).all():
            return
        names = evidence.dataset.input["preprocessing"]["names"]
        filled = evidence.layers[0][:, : len(names)].astype(float)
        suspects = np.flatnonzero(judged_suspects(filled, [it for it, _ in evidence.asked], fit, None))
        for number, at in enumerate(suspects, 1):
            about = f"the input {names[at]!r}, whose tie to the label the teacher does not explain"
            yield Candidate(
                f"found_{number}", "found", pd.Series(inputs.array[:, at], dtype=float), about, filled[:, at]
            )
        return
    found = found_in(inputs, evidence.layers, evidence.asked, evidence.groups, fit, np.zeros((len(inputs), 0)))
    for number, (it, about) in enumerate(found, 1):
        yield Candidate(f"found_{number}", "found", _two_kinds(it.present, "absent", "present"), about, it.scores)


def _two_kinds(second: np.ndarray | pd.Series, *names: str) -> pd.Series:
    return pd.Series(pd.Categorical.from_codes(np.asarray(second, int), names))
