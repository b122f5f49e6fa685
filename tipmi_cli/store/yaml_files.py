"""Settings files, read without YAML's surprises."""

from pathlib import Path
from typing import Any

import yaml

from tipmi_cli.errors import UserError


class _Loader(yaml.BaseLoader):
    """Leaves every scalar as text, so `NO`, `1e-3` and `12:00:00` mean what the setting's own type says."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> dict[str, Any]:
    """A mapping of text, lists and mappings; pydantic turns the text into numbers and switches."""
    try:
        with path.open("rb") as file:
            content = yaml.load(file, _Loader) or {}
    except yaml.YAMLError as error:
        raise UserError(
            f"{path} is not valid YAML in UTF-8: {' '.join(str(error).split())}. Look there for a tab or a pasted "
            "non-breaking space, and put a value with `: ` or a Windows path in single quotes."
        ) from error
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold lines of the form `name: value`, with a space after the colon.")
    return content
