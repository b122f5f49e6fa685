"""The kinds of target, as manifests name them."""

from collections.abc import Mapping
from typing import Any

from tipmi_cli.targets.base import Target
from tipmi_cli.targets.classes import classes_of
from tipmi_cli.targets.grades import Grades
from tipmi_cli.targets.labels import Labels
from tipmi_cli.targets.numbers import Number

KINDS: dict[str, Any] = {it.kind: it for it in (Grades, Labels, Number)}


def target_of(details: Mapping[str, Any]) -> Target:
    """From a dataset's or a run's details."""
    own = dict(details.get("target") or {})
    return KINDS[own.pop("kind")](details["classes"], **own) if own else classes_of(details["classes"])
