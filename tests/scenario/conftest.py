import pytest

from kfp_users.errors import InputError
from kfp_users.scenario.loader import load_scenario
from tests.scenario.samples import AUDITOR


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("scenario")
    (path / "auditor.py").write_text(AUDITOR)
    (path / "train.py").write_text("")
    return path


@pytest.fixture(scope="module")
def load(folder):
    def load(content, operations=()):
        path = folder / "s.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_scenario(str(path), operations)

    return load


@pytest.fixture(scope="module")
def problems(load, folder):
    """The lines of the refusal, without the folder."""

    def problems(content):
        with pytest.raises(InputError) as refusal:
            load(content)
        return str(refusal.value).replace(f"{folder}/", "").split("\n")

    return problems
