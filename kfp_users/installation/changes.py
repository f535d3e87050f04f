"""Turns new values of settings into a fix, from the record of where each is set."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from math import ceil
from typing import NamedTuple

from msgspec import Struct

from kfp_users.installation.edits import (
    MYSQL,
    Edit,
    edit_commands,
    effect_command,
    name_of,
    on_workload,
    rollout_commands,
    until,
)
from kfp_users.installation.operators import operator_of
from kfp_users.installation.owner_edits import NoCommandError, OwnerEdits, as_text, field_of, is_left_alone
from kfp_users.installation.setting_table import NUMBER, QUANTITY, SETTINGS, WHOLE
from kfp_users.installation.sql import image_name, mysql_workload, sql_command
from kfp_users.results.fix import Change, Fix, Value
from kfp_users.results.installation import (
    UNLIMITED,
    Installation,
    Place,
    Workload,
    kubectl_command,
    parse_quantity,
)

_ARGO = "workflow-controller"
_RATE = f"{_ARGO}/resourceRateLimit"
# MySQL's variables, with their defaults.
_IN_MYSQL = {"database/max_connections": 151, "database/innodb_buffer_pool_size": 128 * 2**20}
# MySQL needs the rest of its memory for its connections.
_MAX_POOL_SHARE = 0.8


class Patch(Struct, kw_only=True):
    """A change for a program to make, where a Fix is one for a person."""

    changes: list[Change]
    edits: list[Edit]
    # What an operator then does to the objects that it owns.
    effects: list[Edit] = []
    # Those that get new pods, and of them, those that need a restart to get any.
    rolled: list[Workload] = []
    restarted: list[Workload] = []


class Remedy(NamedTuple):
    # None where the change can't be made with kubectl, or isn't known to work.
    fix: Fix | None
    # A sentence on where the change belongs, or why there is no command. It may be empty.
    note: str = ""
    patch: Patch | None = None


def change(installation: Installation, values: Mapping[str, Value], before: Mapping[str, Value] = {}) -> Remedy:
    """`values` are by setting. `before` gives present values that the installation's record doesn't hold.

    There are commands for all of the values, or for none.
    """
    plan = _Plan(installation, {name: as_text(value) for name, value in _with_burst(installation, values).items()})
    try:
        for setting in plan.values:
            plan.add(setting, as_text(before.get(setting)))
    except NoCommandError as reason:
        wanted = (f"remove {name}" if to is None else f"set {name} to {to}" for name, to in plan.values.items())
        sentence = f"{' and '.join(wanted)}{reason}"
        return Remedy(None, sentence[0].upper() + sentence[1:])
    commands, undo = plan.commands()
    fix = Fix(changes=plan.changes, commands=commands, undo=undo) if commands else None
    return Remedy(fix, " ".join(dict.fromkeys(filter(None, plan.notes))), plan.patch() if fix else None)


def run_sql(installation: Installation, change: tuple[str, Value, Value], statement: str, undo: str) -> Remedy:
    """For a change to the schema. `change` is its name, and the values before and after."""
    if not (workload := mysql_workload(installation)):
        return Remedy(None, f"In the database, run: {statement.rstrip(';')}; to undo that, run: {undo.rstrip(';')};")
    forward, back = (sql_command(installation, workload, each) for each in (statement, undo))
    changes = [Change(setting=change[0], before=change[1], to=change[2])]
    return Remedy(Fix(changes=changes, commands=[forward], undo=[back]))


class _Plan:
    def __init__(self, installation: Installation, values: dict[str, str | None]) -> None:
        self.installation, self.values = installation, values
        self.changes: list[Change] = []
        self.notes: list[str] = []
        self._owners = OwnerEdits(installation, self.notes)
        self._edits: list[Edit] = []
        # For each place and frame: an edit whose `new` is the frame, and the entries that go into it.
        self._entries: dict[Edit, list[tuple[Place, str | None]]] = {}
        # What follows the edits, in both directions.
        self._restarted: dict[str, Workload] = {}
        self._waits: list[str] = []
        self._rolled: dict[str, Workload] = {}
        self._sql: list[str] = []
        self._sql_undo: list[str] = []
        self._variables: list[Edit] = []

    def add(self, setting: str, before: str | None) -> None:
        component, _, name = setting.partition("/")
        to = self.values[setting]
        if component == "quota":
            present = self._quota(name, to)
        elif setting in _IN_MYSQL:
            present = self._in_mysql(name, before, to)
        else:
            role = "schedule-controller" if component == "scheduled-workflow-controller" else component
            if not (workload := next((each for each in self.installation.workloads or () if each.role == role), None)):
                raise NoCommandError(". There is no command, because its workload was not read.")
            if name.startswith("limits."):
                present = self._limit(workload, name.removeprefix("limits."), to)
            else:
                present = self._replicas(workload, to) if name == "replicas" else self._setting(workload, name, to)
        if present is not None or to is not None:
            self.changes.append(Change(setting=setting, before=_value(present), to=_value(to)))

    def commands(self) -> tuple[list[str], list[str]]:
        edits, context = self._all_edits(), self.installation.context
        commands = [*edit_commands(context, edits), *self._after(edits, self._owners.effects), *self._sql]
        back, effects = ([edit.reversed() for edit in reversed(each)] for each in (edits, self._owners.effects))
        return commands, [*self._sql_undo, *edit_commands(context, back), *self._after(back, effects)]

    def patch(self) -> Patch:
        rolled, restarted = list(self._rolled.values()), list(self._restarted.values())
        edits = self._all_edits() + self._variables
        return Patch(
            changes=self.changes, edits=edits, effects=self._owners.effects, rolled=rolled, restarted=restarted
        )

    def _all_edits(self) -> list[Edit]:
        # The last words first, so that the others stay where they are.
        placed = sorted(self._placed(), key=lambda each: -at if isinstance(at := each.path[-1], int) else 0)
        return self._owners.edits() + self._edits + placed

    def _after(self, edits: list[Edit], effects: list[Edit]) -> Iterator[str]:
        yield from (effect_command(self.installation.context, each) for each in effects)
        yield from (on_workload(self.installation, each, "rollout restart") for each in self._restarted.values())
        yield from dict.fromkeys(self._waits)
        scaled = {each.object: int(each.new or 0) for each in edits if each.form == "replicas"}
        for name, workload in self._rolled.items():
            replicas = scaled.get(name, workload.replicas)
            yield from rollout_commands(self.installation, workload, replicas)
            if replicas and workload == mysql_workload(self.installation):
                # KFP gives MySQL no readiness probe. A refused login is an answer too.
                yield until(f"{sql_command(self.installation, workload, 'SELECT 1')} 2>&1", "^1$|Access denied")

    def _placed(self) -> Iterator[Edit]:
        for edit, entries in self._entries.items():
            place, to = entries[0]
            joined = "".join(place.entry % to for place, to in entries if to is not None)
            new = (place.removed or None) if to is None else place.frame % joined
            yield edit._replace(new=new, unless=tuple(dict.fromkeys(each.unless for each, _ in entries if each.unless)))

    def _setting(self, workload: Workload, name: str, to: str | None) -> str | None:
        setting, row = workload.settings.get(name), SETTINGS.get(workload.role, {}).get(name)
        if not (setting and row and setting.value):
            self._owners.check(None if operator_of(workload.owner) else workload.owner, name_of(workload))
            raise NoCommandError(f", for {name_of(workload)}. There is no command, because {name} could not be read.")
        if not (place := setting.place):
            self._owners.check(workload.owner, name_of(workload))
            where = setting.source if "/" in setting.source else name_of(workload)
            raise NoCommandError(f", in {where}. No command is known to work where {setting.flag or name} is set.")
        if to is None and setting.default:
            return None
        _check_value(to, row.pattern)
        key, owner = f"{workload.role}/{name}", place.owner if place.config_map else workload.owner
        if (field := field_of(owner, key)) and owner and to and place.form == "words" and "\n" not in place.entry:
            effect = Edit(workload.namespace, name_of(workload), "words", place.path, place.old, place.entry % to)
            self._owners.carry(owner, effect, field, int(to))
            self._new_pods(workload, restart=False)
            return setting.value
        # A variable beats a file, and stands in for a flag of Argo's that isn't given.
        may_be_variable = to and row.variable and (not row.flag or (setting.default and workload.role == _ARGO))
        if may_be_variable and operator_of(workload.owner) and owner and not is_left_alone(owner, place):
            place, owner = Place(form="variable", path=(row.variable,)), workload.owner
        target = f"configmap/{place.config_map}" if place.config_map else name_of(workload)
        self._owners.check(owner, target, is_left=is_left_alone(owner, place))
        edit = Edit(workload.namespace, target, place.form, place.path, place.old, place.frame, workload.container)
        if not setting.default or place.entry == "%s":
            sharing = [each for each in self._entries if each._replace(new=None) == edit._replace(new=None)]
            if sharing or (to is None and place.removed is None):
                why = "two settings take their value from one place" if sharing else f"{name} can't just be left out"
                raise NoCommandError(f", in {target}. There is no command, because {why}.")
        self._entries.setdefault(edit, []).append((place, to))
        self.notes.append(row.note)
        if not place.reloaded:
            self._new_pods(workload, restart=bool(place.config_map))
        return setting.value

    def _replicas(self, workload: Workload, to: str | None) -> str | None:
        _check_value(to or "", WHOLE)
        if workload.role in ("database", "object-store") and int(to or 0) > 1:
            raise NoCommandError(". There is no command, because its replicas would not share their data.")
        target, old = name_of(workload), str(workload.replicas)
        self._owners.check(workload.owner, target, is_left=is_left_alone(workload.owner, f"{workload.role}/replicas"))
        self._rolled[target] = workload
        self._edits.append(Edit(workload.namespace, target, "replicas", ("replicas",), old, to))
        return old

    def _limit(self, workload: Workload, resource: str, to: str | None) -> str | None:
        _check_value(to, QUANTITY)
        if to and (parse_quantity(to) or 0) < (parse_quantity(workload.requests.get(resource)) or 0):
            raise NoCommandError(f", and lower the request of {name_of(workload)}, which is above that.")
        old, target = workload.limits.get(resource), name_of(workload)
        edits = [Edit(workload.namespace, target, "resource", ("limits", resource), old, to, workload.container)]
        if to and resource not in workload.requests:
            # Such a pod requests its limit, and no node may have room for the new one.
            same = min(workload.limit(resource) or "0", to, key=lambda each: parse_quantity(each) or 0.0)
            edits.insert(0, edits[0]._replace(path=("requests", resource), old=None, new=same))
        if (field := field_of(workload.owner, f"{workload.role}/resources")) and workload.owner:
            # The operator's defaults hold only while the resource gives no amount at all.
            present = {"requests": workload.requests, "limits": workload.limits}
            for each in edits:
                self._owners.carry(
                    workload.owner, each, (*field, str(each.path[0]), resource), each.new, (field, present)
                )
        else:
            self._owners.check(workload.owner, target)
            self._edits += edits
        self._new_pods(workload, restart=False)
        return old

    def _quota(self, name: str, to: str | None) -> str | None:
        namespace, name, resource = name.split("/", 2)
        quotas, target = self.installation.quotas or (), f"resourcequota/{name}"
        if not (quota := next((each for each in quotas if (each.namespace, each.name) == (namespace, name)), None)):
            raise NoCommandError(". There is no command, because the quota was not read.")
        _check_value(to, QUANTITY)
        edit = Edit(namespace, target, "field", ("spec", "hard", resource), quota.hard.get(resource), to)
        if (field := field_of(quota.owner, "quota")) and quota.owner:
            self._owners.carry(quota.owner, edit, (*field, resource), to, (field, quota.hard))
        else:
            self._owners.check(quota.owner, target)
            self._edits.append(edit)
        # Admission goes by the quota's status, which a controller writes.
        is_current = "go-template={{eq (print .spec.hard) (print .status.hard)}}"
        get = kubectl_command(self.installation.context, namespace, "get", target, "-o", is_current)
        self._waits.append(until(get, "true"))
        return quota.hard.get(resource)

    def _in_mysql(self, name: str, before: str | None, to: str | None) -> str | None:
        _check_value(to or "", WHOLE)
        workload, is_pool = mysql_workload(self.installation), name == "innodb_buffer_pool_size"
        persists = workload and image_name(workload) == "mysql" and re.match(r"8|9|latest", workload.version or "")
        # MariaDB can't grow its pool beyond the size that it started with.
        if not (workload and (persists or (not is_pool and "mariadb" in image_name(workload)))):
            raise NoCommandError(
                f". On MySQL 8, run SET PERSIST {name} = {to}; on 5.7 or MariaDB, put it in the server's options and "
                "restart it; on RDS, Cloud SQL or Azure, it is a parameter of the instance."
            )
        if not re.fullmatch(WHOLE, before or ""):
            raise NoCommandError(". There is no command, because its present value was not read.")
        limit = parse_quantity(self.values.get("database/limits.memory", workload.limits.get("memory")))
        if is_pool and limit and int(to or 0) > limit * _MAX_POOL_SHARE:
            raise NoCommandError(f", once the memory limit of {name_of(workload)} has room for that.")
        self._variables.append(Edit("", MYSQL, "global", (name,), before, to))
        sql = partial(sql_command, self.installation, workload)
        for commands, value in ((self._sql, to), (self._sql_undo, before)):
            commands.append(sql(f"SET GLOBAL {name} = {value}"))
            if is_pool:
                status = sql('SHOW STATUS LIKE "Innodb_buffer_pool_resize_status"')
                commands.append(until(status, "Completed|Nothing to do"))
            if not persists:
                self.notes.append(f"That lasts until the database restarts, so put {name} in its options too.")
            # Any other former value may have been persisted, and must outlast a restart as it did.
            elif commands is self._sql_undo and int(before or 0) == _at_start(workload, name):
                commands.append(sql(f"RESET PERSIST IF EXISTS {name}"))
            else:
                # Given `--datadir FOLDER` as two words, as KFP does, MySQL persists to its built-in folder, if it can.
                commands.append(
                    f"{sql(f'SET PERSIST {name} = {value}')} || echo 'It is set only until MySQL restarts.'"
                )
        return before

    def _new_pods(self, workload: Workload, *, restart: bool) -> None:
        if workload.ephemeral:
            raise NoCommandError(f". There is no command: a new pod of {name_of(workload)} would start with no data.")
        if restart:
            self._restarted[name_of(workload)] = workload
        self._rolled[name_of(workload)] = workload
        if workload.role in ("api-server", "database"):
            self.notes.append(f"This replaces the pods of {name_of(workload)}, which ends a port-forward to them.")


def _at_start(mysql: Workload, name: str) -> float | None:
    """The value that a variable has after a restart, unless another is persisted."""
    flag = mysql.settings.get(f"--{name.replace('_', '-')}")
    # MySQL's M is Kubernetes' Mi.
    return parse_quantity(re.sub("(?<=[KMG])$", "i", flag.value or "")) if flag else _IN_MYSQL[f"database/{name}"]


def _with_burst(installation: Installation, values: Mapping[str, Value]) -> Mapping[str, Value]:
    """With only one of the rate and its burst, Argo takes the other as zero and creates no pod."""
    pair = [_RATE, f"{_RATE}.burst"]
    if not (given := [values[each] for each in pair if each in values]):
        return values
    if None in given:
        return {**values, **dict.fromkeys(pair)}
    settings = {each: installation.setting("workflow-controller", each.partition("/")[2]) for each in pair}
    other = max(1, ceil(parse_quantity(as_text(given[0])) or 1))
    return {
        **values,
        **{name: other for name, each in settings.items() if each and each.default and name not in values},
    }


def _check_value(to: str | None, pattern: str) -> None:
    if to is not None and not re.fullmatch(pattern, to, re.ASCII):
        raise NoCommandError(". There is no command, because the setting takes no such value.")


def _value(written: str | None) -> Value:
    if written and re.fullmatch(NUMBER, written):
        return float(written) if "." in written else int(written)
    return None if written == UNLIMITED else written
