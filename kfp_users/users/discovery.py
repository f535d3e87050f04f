"""Which user classes take part in a test, and which lines of the scenario they serve."""

import hashlib
import inspect
import sys
import traceback
import types
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import cast

from locust import User
from locust.env import Environment
from msgspec import structs

from kfp_users.errors import InputError
from kfp_users.messages import Plan
from kfp_users.pipelines.sdk.explanations import unset_variable
from kfp_users.scenario.model import Load, Scenario
from kfp_users.scenario.operations import ADDS_RUNS, Trait, split_subject
from kfp_users.text import one_line
from kfp_users.users.base import KfpUser
from kfp_users.users.built_in import BUILT_IN
from kfp_users.worker.executor import Executor

UserClass = type[User]


def read_sources(scenario: Scenario) -> dict[str, bytes]:
    try:
        return {path: Path(path).read_bytes() for path in scenario.users_from}
    except OSError as error:
        raise InputError(f"users_from: {error.filename}: {error.strerror}. Check the path.") from None


def known_classes(environment: Environment | None, sources: Mapping[str, bytes]) -> list[UserClass]:
    """The built-in ones, the locustfile's, and those of `users_from`."""
    in_locustfile = cast("dict[str, UserClass]", (environment and environment.available_user_classes) or {})
    return list(dict.fromkeys([*BUILT_IN, *in_locustfile.values(), *_import_classes(sources)]))


class PlannedUsers:
    """Gives a worker's controller the classes that the master's plan names."""

    def find(self, environment: Environment, plan: Plan) -> tuple[list[UserClass], dict[str, UserClass]]:
        by_name = {each.__name__: each for each in known_classes(environment, plan.sources)}
        if missing := set(plan.user_classes) - set(by_name):
            raise InputError(f"It has no user class {', '.join(sorted(missing))}. Give it the master's locustfile.")
        classes = [by_name[name] for name in plan.user_classes]
        return classes, operations_of(classes)

    def assign(self, executor: Executor) -> None:
        KfpUser._executor = executor


def _import_classes(sources: Mapping[str, bytes]) -> list[UserClass]:
    classes: list[UserClass] = []
    for path, source in sources.items():
        name = f"kfp_load_users_{hashlib.sha256(path.encode() + source).hexdigest()[:12]}"
        module = sys.modules.get(name) or _imported(name, path, source)
        found = [each for each in vars(module).values() if inspect.isclass(each) and issubclass(each, User)]
        own = [each for each in found if not each.abstract and each not in BUILT_IN]
        if not own:
            raise InputError(f"{path} defines no user class. Add a subclass of kfp_users.KfpUser.")
        classes += own
    return classes


def _imported(name: str, path: str, source: bytes) -> types.ModuleType:
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = path
    # Locust adds the current folder, and `plan` must find the same modules.
    sys.path += [folder for folder in (str(Path(path).parent), str(Path.cwd())) if folder not in sys.path]
    try:
        exec(compile(source, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        line = lines[-1] if lines else getattr(error, "lineno", 1)
        if variable := unset_variable(error):
            raise InputError(f"{path}:{line}: the variable {one_line(variable)} is not set. Set it.") from None
        raise InputError(f"{path}:{line}: {type(error).__name__}: {one_line(str(error))}. Fix the file.") from None
    return module


def operations_of(classes: Collection[UserClass]) -> dict[str, UserClass]:
    """The class that performs each operation. Custom classes take precedence over the built-in ones."""
    return _performers(classes, ignored=()) | own_operations(classes)


def own_operations(classes: Collection[UserClass]) -> dict[str, UserClass]:
    """The same for the methods that the user has marked with @operation."""
    return _performers(classes, ignored=BUILT_IN)


def _performers(classes: Collection[UserClass], ignored: Collection[UserClass]) -> dict[str, UserClass]:
    found: dict[str, UserClass] = {}
    for user_class in sorted(classes, key=lambda each: (each not in BUILT_IN, each.__name__)):
        for base in user_class.__mro__ if issubclass(user_class, KfpUser) else ():
            if base not in ignored:
                found |= {name: user_class for name, value in vars(base).items() if hasattr(value, "is_operation")}
    return found


def narrow(
    scenario: Scenario,
    known: Sequence[UserClass],
    chosen: Sequence[UserClass],
    tags: Collection[str] | None,
    exclude_tags: Collection[str] | None,
) -> tuple[Scenario, list[UserClass]]:
    """The part of the scenario that the chosen classes and tags cover, and the classes that it needs."""
    all_operations, performers = operations_of(known), operations_of(chosen)
    if problems := [problem for load in scenario.load if (problem := _problem(scenario, load, all_operations))]:
        raise InputError("\n".join(problems))

    def wanted(load: Load) -> bool:
        own = {load.name, load.do, *getattr(getattr(all_operations[load.do], load.do), "locust_tag_set", ())}
        return load.do in performers and bool(not tags or own & set(tags)) and not own & set(exclude_tags or ())

    loads = [load for load in scenario.load if wanted(load)]
    if not loads:
        names = ", ".join(load.name for load in scenario.load)
        raise InputError(
            f"The chosen user classes and tags leave none of the scenario's load ({names}). Choose others."
        )
    left_out = {load.name for load in scenario.load} - {load.name for load in loads}
    no_runs = bool(left_out) and not any(load.has(ADDS_RUNS | Trait.CUSTOM) for load in loads)
    expect = [
        each
        for each in scenario.expect
        if split_subject(each.subject)[0] not in left_out
        and not (no_runs and each.subject.partition(".")[0] in ("run", "pod_startup"))
    ]
    busy = {performers[load.do] for load in loads}
    return structs.replace(scenario, load=loads, expect=expect), [each for each in chosen if each in busy or each.tasks]


def _problem(scenario: Scenario, load: Load, classes: Mapping[str, UserClass]) -> str | None:
    where = f"{scenario.path}: load: {load.name}"
    if load.do not in classes:
        return f"{where}: no user class has an @operation named {load.do}. Add one, or correct the name."
    method = getattr(classes[load.do], load.do)
    if inspect.isgeneratorfunction(method) or inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(method):
        return f"{where}: calling {method.__qualname__} would run none of it. Remove its `yield` or `async`."
    try:
        inspect.signature(method).bind(None, **load.options)
    except TypeError as error:
        return f"{where}: {classes[load.do].__name__}.{load.do} {error}. Match the line's keys to its arguments."
    return None
