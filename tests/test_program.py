import ast
import os
import subprocess
import sys
from graphlib import TopologicalSorter
from itertools import chain
from pathlib import Path
from pkgutil import resolve_name

import pandas as pd
import pytest
from own_data import write_study

from tipmi_cli.commands.app import PANELS
from tipmi_cli.sources.specs import SOURCES
from tipmi_cli.store.writing import write_csv

ROOT = Path(__file__).parents[1]
LAYERS = """
    commands studies auditing deployment simulation evaluation methods training models sources data modalities targets
    metrics tables store
"""


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from tipmi_cli.commands.app import run; run(['--help']); run(['prepare', 'koa', '--help']);"
        "sys.exit(', '.join({'torch', 'numpy', 'pandas', 'PIL', 'yaml'} & set(sys.modules)) or 0)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "distill" in result.stdout and "--oai-dir" in result.stdout


def test_preparing_imports_no_network_library(tmp_path):
    write_study(tmp_path)
    command = "prepare custom --table study.csv --input image --mediator mask --label finding --shortcuts squares"
    script = (
        f"import sys; from tipmi_cli.commands.app import run; assert not run({command.split()});"
        "sys.exit(', '.join({'torch', 'sklearn', 'transformers', 'matplotlib'} & set(sys.modules)) or 0)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path)
    assert result.returncode == 0, result.stderr


def imports():
    """Each module's imports from the package, those inside functions included."""
    modules = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in ROOT.glob("tipmi_cli/**/*.py")}
    found = {}
    for module, path in modules.items():
        nodes = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        named = {name for node in nodes for it in node.names for name in (node.module, f"{node.module}.{it.name}")}
        found[module] = named & modules.keys()
    return found


def test_imports_point_down_the_layers_and_make_no_cycle():
    layers, found = LAYERS.split(), imports()
    assert set(layers) == {path.parent.name for path in ROOT.glob("tipmi_cli/*/__init__.py")}
    depths = {"__init__": -1, "__main__": -1, "api": -1} | {layer: depth for depth, layer in enumerate(layers)}
    for module, imported in found.items():
        own = depths.get(module.split(".")[1], len(layers))
        assert not [it for it in imported if depths.get(it.split(".")[1], len(layers)) < own], module
    TopologicalSorter(found).prepare()


@pytest.mark.parametrize("spec", [*SOURCES.values(), *chain(*PANELS.values())], ids=lambda spec: spec.command)
def test_every_command_has_its_help_and_its_stage(tipmi, spec):
    assert spec.model_fields["work"].description[:12] in tipmi(*spec.command.split(), "--help").out
    assert all(field.description for field in spec.model_fields.values())
    assert callable(resolve_name(f"tipmi_cli.{spec.stage}"))


@pytest.mark.parametrize(("shell", "file"), [("bash", "tipmi.bash"), ("zsh", "_tipmi"), ("fish", "tipmi.fish")])
def test_the_shipped_completions_are_current(tipmi, monkeypatch, shell, file):
    monkeypatch.setenv("_TIPMI_COMPLETE", f"source_{shell}")
    assert tipmi().out.strip() == (ROOT / "completions" / file).read_text().strip()


def test_bash_completes_a_command():
    script = f"source {ROOT}/completions/tipmi.bash; COMP_WORDS=(tipmi dis); COMP_CWORD=1; _tipmi_completion tipmi"
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    assert subprocess.check_output(["bash", "-c", script + "; echo $COMPREPLY"], env=environment) == b"distill\n"


def test_the_demo_shows_tipmi_beating_l2(tipmi, tmp_path):
    assert "tipmi" in tipmi("demo").out
    summary = pd.read_csv(tmp_path / "tipmi-demo/evaluation/summary.csv").set_index("run")
    assert summary["auroc_worst"]["tipmi"] >= summary["auroc_worst"]["l2"] + 0.15
    assert summary["auroc_independent"]["tipmi"] >= summary["auroc_independent"]["l2"]
    written = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.safetensors")}
    assert tipmi("demo").err.count("is up to date") == 1 + len(written) == 8
    assert {path: path.stat().st_mtime_ns for path in written} == written


def test_users_text_stays_text_in_a_spreadsheet(tmp_path):
    write_csv(pd.DataFrame({"=a": ["=1+1", "@x", "-1", "-1+2", "plain"], "n": -1.5}), tmp_path / "t.csv")
    lines = ["'=a,n", "'=1+1,-1.5", "'@x,-1.5", "-1,-1.5", "'-1+2,-1.5", "plain,-1.5"]
    assert (tmp_path / "t.csv").read_text().splitlines() == lines
