"""The server and its cluster, as tune reaches them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from kfp_users import text
from kfp_users.api.session import Session
from kfp_users.errors import KfpLoadError
from kfp_users.installation.discovery import server_of
from kfp_users.installation.reader import Reader
from kfp_users.installation.snapshot import Snapshot
from kfp_users.kube.client import KubeError
from kfp_users.kube.writer import KubeWriter
from kfp_users.tune.guard import others_runs
from kfp_users.tune.journal import Journal


@dataclass
class Site:
    session: Session
    kube: KubeWriter
    test_ids: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.reader = Reader(self.kube, server_of(self.session))
        self.snapshot = self.read()

    def read(self) -> Snapshot:
        self.snapshot = self.reader.read(list(filter(None, self.session.server.namespaces)), anew=True)
        return self.snapshot

    def others_runs(self) -> list[str]:
        """A shared Argo also runs what isn't KFP's, and a change to it reaches that too."""
        argo, namespace = self.reader.location.argo, self.snapshot.namespace
        is_shared = self.session.server.multi_user or (argo and argo.metadata.namespace != namespace)
        return others_runs(self.kube, "" if is_shared else namespace, self.test_ids)

    def objections(self, undo_command: str) -> list[str]:
        """Why nothing may be changed here now."""
        if self.reader.location.proof is None:
            unconfirmed = self.reader.unconfirmed()
            return [f"{unconfirmed.why} {unconfirmed.fix}"]
        found = []
        try:
            if (journal := Journal.read(self.kube, self.snapshot.namespace)) and journal.holder:
                holder = text.one_line(journal.holder)
                found.append(f"Another tune is at work here, or was killed ({holder}). To end it: {undo_command}")
            if runs := self.others_runs():
                found.append(f"{others_line(runs)} Use a KFP that nobody else does, or wait until they have ended.")
        except KubeError as error:
            found.append(f"It can't be seen whether others are at work here: {error.reason}. Grant that right.")
        return found

    def claim(self, holder: str) -> Journal:
        """Changes that an earlier tune kept stay in its journal. Raises KfpLoadError."""
        if (journal := Journal.read(self.kube, self.snapshot.namespace)) is None:
            return Journal.create(self.kube, self.snapshot.namespace, holder)
        if journal.holder:
            raise KfpLoadError("Another tune has just begun here. Wait until it has ended.")
        journal.holder = holder
        journal.save()
        return journal


def others_line(runs: Sequence[str]) -> str:
    count = "One run of someone else's is" if len(runs) == 1 else f"{len(runs):,} runs of other people's are"
    return f"{count} active, such as the Workflow {text.one_line(runs[0])}."
