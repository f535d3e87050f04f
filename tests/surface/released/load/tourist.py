"""Uses every member that the release documented, and writes down what it saw."""

import inspect
import json
import uuid
from pathlib import Path

from kfp_users import CallFailed, KfpUser, operation


class Tourist(KfpUser):
    @operation
    def missing_run(self):
        self.kfp.get_run("missing")

    @operation
    def look_around(self, greeting):
        with self.unmeasured():
            experiment = self.kfp.create_experiment(uuid.uuid4().hex)
        version, page = self.version(), self.kfp.list_experiments(page_size=1, sort_by="name")
        uploaded = self.kfp.upload_pipeline(self.unique_name("tour"), self.package())
        run = self.submit("noop", experiment_id=experiment.id)
        try:
            self.kfp.get_run("missing")
        except CallFailed as error:
            failure = [error.error_class, error.status, type(error.message).__name__]
        seen = {
            "greeting": greeting,
            "namespace": self.namespace,
            "names": [experiment.name, uploaded.name, run.name, self.unique_name("thing")],
            "experiment": self.kfp.get_experiment(self.experiment_id).id == self.experiment_id,
            "version": self.kfp.get_version(version.pipeline_id, version.pipeline_version_id).id != "",
            "run": self.kfp.get_run(run.id).state != ""
            and json.loads(self.kfp.get_run_json(run.id))["run_id"] == run.id,
            "page": [len(page.items), page.total_size > 1],
            "next_page": len(self.kfp.list_experiments(page_size=1, page_token=page.next_page_token).items),
            "request": self.kfp.request("GET", "/apis/v2beta1/healthz")["multi_user"],
            "failure": failure,
            "signatures": {
                name: [
                    [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
                    for each in inspect.signature(method).parameters.values()
                ]
                for name, method in inspect.getmembers(self.kfp, inspect.ismethod)
            },
        }
        Path("seen.json").write_text(json.dumps(seen))
