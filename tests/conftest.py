import os
from dataclasses import dataclass

import pytest

# Tests run two at a time on small models, and need no network.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ.pop("TIPMI_WORK", None)


@dataclass
class Result:
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    os.environ["TIPMI_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def tipmi(capsys, tmp_path, monkeypatch):
    """Runs a command line in this process, from a scratch folder, and checks its exit status."""
    from tipmi_cli.commands.app import run

    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, status=0):
        capsys.readouterr()
        result = Result(run([str(argument) for argument in arguments]), *capsys.readouterr())
        assert result.status == status, result.err
        return result

    return invoke


@pytest.fixture(scope="session")
def text_models(tmp_path_factory):
    from toy import save_text_models

    return save_text_models(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def image_models(tmp_path_factory):
    from toy import save_image_models

    return save_image_models(tmp_path_factory.mktemp("models"))
