"""The in-memory server with KFP's own refusals, recurring runs that fire, and wrong answers on demand."""

from itertools import count

from msgspec import structs

from kfp_users.api.failures import CallFailed
from kfp_users.api.objects import Page, VersionRef
from tests.support.fake_kfp import FakeKfp, FakeServer, _request, _stamp


class SharedServer(FakeServer):
    def __init__(self, clock, **options):
        super().__init__(clock, **options)
        # The methods that answer 200 and do nothing, and the objects to which that has happened.
        self.ignores, self.ignored = set(), []
        # By kind: a list that names the "same" next page for ever, or a "fresh" one.
        self.endless = {}
        # The most rows that a reply may have, and the failure for more.
        self.most_rows, self.too_large = 1000, CallFailed("http 429", "received message larger than max", 429)
        self.failing, self.archived = set(), set()
        # By ID of a run or recurring run: the version that it refers to.
        self.uses = {}
        # What our requests changed or deleted, and the times at which they made the database read every run.
        self.touched, self.scans = [], []
        # For each list that was filtered on several experiments, the time from which it read their runs.
        self.searched_since = []
        # The IDs in the replies to polls.
        self.polled = set()
        self.tokens = count()

    def kfp(self, purpose, namespace, attempts=5):
        return SharedKfp(self, purpose, namespace, attempts)

    def fire(self, schedule, start, interval, slots):
        """As the controller does, it catches up on the slots that it missed while disabled."""
        for slot in range(1, slots + 1):
            self.clock.sleep(start + slot * interval - self.clock.time())
            while schedule.id in self.objects and not schedule.enabled:
                self.clock.sleep(1)
            if schedule.id in self.objects:
                name = f"{schedule.name[:25]}x7k2p-{slot}-123"
                self.add_run(name, schedule.namespace, schedule.parent, schedule.id).slot = start + slot * interval


class SharedKfp(FakeKfp):
    @_request
    def create_run(self, name, experiment_id, launch):
        self._find(experiment_id)
        return self._view(self.server.add_run(name, self.namespace, experiment_id))

    @_request
    def create_recurring_run(self, name, experiment_id, start, interval, slots):
        made = self.server.add("schedule", name, self.namespace, parent=self._find(experiment_id).id)
        self.server.clock.spawn(self.server.fire, made, start, interval, slots)
        return self._view(made)

    def list_runs(self, **conditions):
        if conditions.get("experiment_ids"):
            self.server.searched_since.append(conditions.get("created_after", 0))
        if conditions.get("experiment_id"):
            self._find(conditions["experiment_id"])
        elif not (conditions.get("ids") or conditions.get("experiment_ids") or conditions.pop("sort_by", "") == "id"):
            self.server.scans.append(self.server.clock.monotonic())
        return super().list_runs(**conditions)

    def count_runs(self):
        return self.list_runs(page_size=1, sort_by="id").total_size

    @_request
    def get_experiment(self, experiment_id):
        return self._view(self._find(experiment_id))

    @_request
    def get_pipeline(self, pipeline_id):
        return self._view(self._find(pipeline_id))

    @_request
    def terminate_run(self, run_id):
        if run := self._change("terminate_run", run_id):
            run.ends = min(run.ends, self.server.clock.time() + 2)
            self.server.failing.add(run_id)

    @_request
    def retry_run(self, run_id):
        if run := self._change("retry_run", run_id):
            run.ends = self.server.clock.time() + 2

    @_request
    def archive_run(self, run_id):
        if self._change("archive_run", run_id):
            self.server.archived.add(run_id)

    @_request
    def disable_recurring_run(self, schedule_id):
        if schedule := self._change("disable_recurring_run", schedule_id):
            schedule.enabled = False

    @_request
    def enable_recurring_run(self, schedule_id):
        if schedule := self._change("enable_recurring_run", schedule_id):
            schedule.enabled = True

    def _change(self, method, object_id):
        found = self._find(object_id)
        self.server.touched.append(found)
        if method not in self.server.ignores:
            return found
        self.server.ignored.append((method, self.purpose, found))
        return None

    def _delete(self, object_id):
        found = self._find(object_id)
        if found.kind == "run":
            self._find(found.parent)
        if found.kind == "pipeline" and any(each.parent == object_id for each in self.server.all("version")):
            raise CallFailed("http 400", "it has versions", 400)
        if self._change(f"delete_{found.kind}", object_id):
            super()._delete(object_id)

    def _page(self, kind, *args, page_token="", **rest):
        server = self.server
        endless = server.endless.get(kind)
        page = Page() if page_token.startswith("~") else super()._page(kind, *args, page_token=page_token, **rest)
        if len(page.items) > server.most_rows:
            raise server.too_large
        if endless and not page.next_page_token:
            return structs.replace(page, next_page_token="~" if endless == "same" else f"~{next(server.tokens)}")
        return page

    def _view(self, stored):
        view, server = super()._view(stored), self.server
        view.storage_state = "ARCHIVED" if stored.id in server.archived else "AVAILABLE"
        if version := server.uses.get(stored.id):
            view.pipeline_version_reference = VersionRef(version.parent, version.id)
        if self.purpose == "polling":
            server.polled.add(stored.id)
        if stored.kind == "run":
            view.state = "FAILED" if view.ended and stored.id in server.failing else view.state
            view.scheduled_at = _stamp(getattr(stored, "slot", stored.created))
        return view
