from types import SimpleNamespace

import pytest

from kfp_users.api.transport import Target
from kfp_users.errors import KfpFailed, ServerError
from kfp_users.master.start_failure import diagnosed

OPTIONS = SimpleNamespace(kubeconfig=None, context=None, no_cluster=True)


def message_for(said):
    with pytest.raises(ServerError) as raised, diagnosed(Target(url="http://127.0.0.1:8888"), [], OPTIONS):
        raise KfpFailed("It is not serving.", said)
    return str(raised.value)


def test_a_test_that_cannot_start_gets_the_cause_that_the_reply_names():
    lines = message_for("http 500: dial tcp: lookup mysql on 10.96.0.10:53: i/o timeout").splitlines()
    assert lines[0] == "It is not serving." and lines[1].endswith("[dns, unavailable]")


def test_an_address_that_does_not_answer_is_blamed_on_no_component():
    assert message_for("connection refused: nothing listens at 127.0.0.1:8888") == "It is not serving."
