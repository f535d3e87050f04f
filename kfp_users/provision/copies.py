"""Preloads history by copying a few real runs in the database, and checks the copies through the API."""

from collections.abc import Callable
from contextlib import closing

import msgspec

from kfp_users import text
from kfp_users.api.client import Kfp
from kfp_users.api.failures import CallFailed
from kfp_users.api.names import copy_prefix, history_experiment
from kfp_users.api.objects import Named, State
from kfp_users.api.server import explain
from kfp_users.api.session import Session
from kfp_users.api.wire import decoder
from kfp_users.database.connection import VARIABLE, Address, DatabaseError, address_from
from kfp_users.database.history import History, open_for_writing, require_experiments
from kfp_users.errors import InputError, ServerError
from kfp_users.provision.fixtures import Fixture
from kfp_users.scenario.model import RUNS_TO_COPY, Scenario


class _Details(msgspec.Struct):
    task_details: list[msgspec.Raw] = []


class _Shown(msgspec.Struct):
    state: State = ""
    # Without a metadata store, in place of the details.
    task_count: int = 0
    run_details: _Details = msgspec.field(default_factory=_Details)


def writable_database(scenario: Scenario, session: Session, *, allowed: bool) -> Address | None:
    """The database that the test may write to, checked before anything is created. Raises KfpLoadError."""
    copies = any(preload.copy for preload in scenario.preloads)
    if copies and session.server.simulated:
        raise InputError("preload: `copy` needs a real KFP's database, and the simulator has none. Name one with -H.")
    if copies and not allowed:
        raise InputError(
            "preload: `copy` writes runs straight into KFP's database. "
            f"To allow that, set {VARIABLE} and add --allow-database-writes."
        )
    return checked_for_writing(session) if allowed and not session.server.simulated else None


def checked_for_writing(session: Session) -> Address:
    if (address := address_from()) is None:
        raise InputError(f"--allow-database-writes needs the database: set {VARIABLE}=mysql://USER:PASSWORD@HOST:PORT.")
    try:
        kfp = session.kfp("preflight", session.server.namespaces[0])
        newest = kfp.list_experiments(page_size=1, sort_by="created_at desc").items
    except CallFailed as failure:
        raise ServerError(explain(failure, session.transport)) from None
    with closing(open_for_writing(address).connection) as connection:
        if newest:
            require_experiments(connection, [newest[0].id])
    return address


def count_copies(kfp: Kfp, owner: str) -> int:
    experiment = _history_experiment(kfp, owner)
    return kfp.list_runs(experiment_id=experiment.id, page_size=1).total_size if experiment else 0


def copy_runs(
    kfp: Kfp, address: Address, fixture: Fixture, owner: str, total: int, progress: Callable[[str], None]
) -> None:
    """Brings the copies of the fixture's first runs up to `total`. Raises ServerError and CallFailed."""
    experiment = _history_experiment(kfp, owner) or kfp.create_experiment(history_experiment(owner))
    try:
        schema = open_for_writing(address)
        with closing(schema.connection):
            history, checked = History(schema, experiment.id, copy_prefix(owner)), set()
            for count, copy_id, original_id in history.grow(fixture.run_ids[:RUNS_TO_COPY], total):
                if original_id not in checked or count == total:
                    _check_copy(kfp, copy_id, original_id)
                    checked.add(original_id)
                progress(f"copied {count:,} of {text.plural(total, 'run')}")
            fixture.copied_runs, expired = history.count(), history.has_expired()
    except DatabaseError as error:
        resume = "With --keep, a later test with --reuse continues from where this one ended."
        raise ServerError(f"Copying runs failed. {error} {resume}") from None
    listed = kfp.list_runs(experiment_id=experiment.id, page_size=1).total_size
    if expired or (listed < fixture.copied_runs and schema.expires_runs):
        raise ServerError(
            "KFP has archived or deleted copied runs, as it does after RUNS_RETENTION_TIME, so the history is smaller "
            "than the test would say. Copy a new one, without --reuse, or raise that setting of the API server's."
        )
    if listed < fixture.copied_runs:
        raise ServerError(f"The server lists {listed:,} of the {fixture.copied_runs:,} copied runs. Leave out `copy`.")


def _history_experiment(kfp: Kfp, owner: str) -> Named | None:
    name = history_experiment(owner)
    return next((each for each in kfp.list_experiments(named=name).items if each.name == name), None)


def _check_copy(kfp: Kfp, copy_id: str, original_id: str) -> None:
    def seen(run_id: str) -> tuple[str, int, int]:
        run = decoder(_Shown)(kfp.get_run_json(run_id))
        return run.state, len(run.run_details.task_details), run.task_count

    if seen(copy_id) != seen(original_id):
        raise ServerError(f"The server shows the copy {copy_id} unlike its original, {original_id}. Leave out `copy`.")
