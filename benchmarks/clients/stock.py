"""The same four calls as people write them for stock Locust. CALL names one, and RATE is each user's."""

import os
import random
from pathlib import Path
from typing import Any

import gevent
from locust import FastHttpUser, HttpUser, User, constant_throughput, task

ROOT = "/apis/v2beta1"
ID = "c1572a31-2155-4bad-8345-9e268dcb6d45"
CALL, RATE = os.environ["CALL"], float(os.environ["RATE"])
PACKAGE = Path("pipeline.yaml")
_NEW_RUN = {
    "display_name": "run",
    "experiment_id": ID,
    "pipeline_version_reference": {"pipeline_id": ID, "pipeline_version_id": ID},
}


class _Paced(User):
    abstract = True
    wait_time = constant_throughput(RATE)

    def on_start(self) -> None:
        # Users that start together would go on firing together.
        gevent.sleep(random.random() / RATE)

    @task
    def call(self) -> None:
        assert getattr(self, f"call_{CALL}")()


class _Http(_Paced):
    abstract = True
    client: Any

    def on_start(self) -> None:
        self._package = PACKAGE.read_bytes()
        super().on_start()

    def call_get(self) -> object:
        return self.client.get(f"{ROOT}/runs/{ID}").json()["run_id"] == ID

    def call_list(self) -> object:
        return self.client.get(f"{ROOT}/runs?page_size=20&sort_by=created_at%20desc").json()["runs"][19]["run_id"]

    def call_create(self) -> object:
        return self.client.post(f"{ROOT}/runs", json=_NEW_RUN).json()["run_id"]

    def call_upload(self) -> object:
        head = b'--cut\r\nContent-Disposition: form-data; name="uploadfile"; filename="pipeline.yaml"\r\n\r\n'
        reply = self.client.post(
            f"{ROOT}/pipelines/upload_version?pipelineid={ID}&name=version",
            data=head + self._package + b"\r\n--cut--\r\n",
            headers={"Content-Type": "multipart/form-data; boundary=cut"},
        )
        return reply.json()["pipeline_version_id"]


class Fast(_Http, FastHttpUser):
    pass


class Requests(_Http, HttpUser):
    pass


class Sdk(_Paced):
    def on_start(self) -> None:
        # Here, so that the other classes don't carry it.
        import kfp

        self._kfp = kfp.Client(host=self.host)
        super().on_start()

    def call_get(self) -> object:
        return self._kfp.get_run(ID).run_id == ID

    def call_list(self) -> object:
        return self._kfp.list_runs(page_size=20, sort_by="created_at desc").runs[19].run_id

    def call_create(self) -> object:
        return self._kfp.run_pipeline(ID, "run", pipeline_id=ID, version_id=ID).run_id

    def call_upload(self) -> object:
        return self._kfp.upload_pipeline_version(str(PACKAGE), "version", pipeline_id=ID).pipeline_version_id
