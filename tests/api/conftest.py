import os

import pytest

from kfp_users.api import credentials, server
from tests.support.raw_http import Mock


@pytest.fixture(autouse=True)
def own_environment(monkeypatch, tmp_path):
    """No proxy, and none of what a pod has mounted."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("KFP_", "KF_PIPELINES_")):
            monkeypatch.delenv(name)
    monkeypatch.setattr(credentials, "PROJECTED_TOKEN", str(tmp_path / "projected"))
    monkeypatch.setattr(server, "_OWN_NAMESPACE", tmp_path / "namespace")


@pytest.fixture
def serve():
    mocks = []

    def serve(*arguments, **options):
        mocks.append(Mock(*arguments, **options))
        return mocks[-1]

    yield serve
    for mock in mocks:
        mock.close()
