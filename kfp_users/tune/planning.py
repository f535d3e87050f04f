"""From an idea to the patch that makes it, for the installation as it is now. No I/O."""

from collections.abc import Sequence

from kfp_users import text
from kfp_users.diagnose.missing_index import missing_index
from kfp_users.installation.changes import Patch, change
from kfp_users.installation.edits import MYSQL, Edit
from kfp_users.results.database import Database
from kfp_users.results.fix import Change, Value
from kfp_users.results.installation import Installation
from kfp_users.tune.bounds import INDEX, is_same, within
from kfp_users.tune.decisions import Idea


def patch_for(idea: Idea, installation: Installation, database: Database | None, *, may_index: bool) -> Patch | str:
    """Otherwise why there is none, or nothing if the installation has those values already."""
    if index := next((name for name in idea.values if name.startswith(INDEX)), None):
        return _index(index, database) if may_index else "An index needs --allow-database-writes."
    known: dict[str, Value] = {}
    if database:
        known["database/max_connections"] = database.max_connections
        known["database/innodb_buffer_pool_size"] = database.buffer_pool_bytes
    remedy = change(installation, idea.values, known)
    if not remedy.patch:
        return remedy.note
    if outside := [each.setting for each in remedy.patch.changes if within(each.setting, each.to) != each.to]:
        return f"That takes {outside[0]} beyond its bounds."
    return "" if all(is_same(each.setting, each.before, each.to) for each in remedy.patch.changes) else remedy.patch


def described(changes: Sequence[Change]) -> str:
    def one(each: Change) -> str:
        if each.setting.startswith(INDEX):
            return f"an index on {each.to} ({each.setting.removeprefix(INDEX)})"
        return f"{each.setting} from {'unset' if each.before is None else each.before} to {each.to}"

    return text.one_line(", ".join(map(one, changes)), 1000)


def _index(setting: str, database: Database | None) -> Patch | str:
    for statement in (each for load in (database.stages if database else ()) for each in load.statements):
        if database and (index := missing_index(database, statement)) and INDEX + index.name == setting:
            edit = Edit("", MYSQL, "index", (index.table.schema, index.table.name, index.name), None, index.command)
            return Patch(changes=[Change(setting=setting, before=None, to=", ".join(index.columns))], edits=[edit])
    return ""
