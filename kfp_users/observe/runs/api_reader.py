"""Reads a run's Workflow from KFP's API, as the persistence agent last reported it."""

from collections.abc import Callable, Collection

import msgspec

from kfp_users.api.client import Kfp
from kfp_users.api.failures import CallFailed
from kfp_users.api.tasks import workflow_in_v1, workflow_in_v2
from kfp_users.api.v1 import KfpV1
from kfp_users.api.wire import escaped
from kfp_users.kube.workflows import Workflow
from kfp_users.results.model import RunRecord

# How a server without v1beta1 answers. One that has it answers 404 for a deleted run too.
_NO_SUCH_ROUTE = (404, 405, 410, 501)


class ApiReader:
    def __init__(self, kfp: Callable[[str], Kfp]) -> None:
        self._kfp = kfp
        # None until a reply has shown it.
        self._has_v1: bool | None = None

    def read(self, record: RunRecord, task_names: Collection[str]) -> Workflow | None:
        """One request, or two to learn that there is no v1beta1. None if the reply doesn't tell. Raises CallFailed."""
        kfp = self._kfp(record.namespace)
        try:
            if self._has_v1 is not False:
                try:
                    reply = kfp.request("GET", f"{KfpV1.ROOT}/runs/{escaped(record.run_id)}", name="get_run")
                except CallFailed as failure:
                    if self._has_v1 or failure.status not in _NO_SUCH_ROUTE:
                        raise
                else:
                    self._has_v1 = True
                    return workflow_in_v1(msgspec.json.encode(reply))
            body = kfp.get_run_json(record.run_id)
            self._has_v1 = False
            return workflow_in_v2(body, task_names)
        except msgspec.DecodeError:
            return None
