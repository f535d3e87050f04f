"""Finding a scenario by path or name, and reading it."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

import msgspec

from kfp_users.errors import InputError
from kfp_users.scenario.files import read_text
from kfp_users.scenario.model import Scenario
from kfp_users.scenario.overrides import overridden
from kfp_users.scenario.parser import parse_scenario
from kfp_users.scenario.paths import absolute, locate
from kfp_users.scenario.relocate import relocated
from kfp_users.scenario.tree import read_tree
from kfp_users.scenario.words import match, suggest
from kfp_users.text import one_line

MAX_RESOLVED_BYTES = 16_000_000
_PIPELINE_KEYS = ("pipelineInfo", "pipelineSpec", "apiVersion")


def shipped_scenarios() -> dict[str, Path]:
    package = Path(__file__).resolve().parent
    folder = package / "shipped" if (package / "shipped").is_dir() else package.parents[1] / "scenarios"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def load_scenario(name_or_path: str, operations: Collection[str] = (), overrides: Sequence[str] = ()) -> Scenario:
    """Read a file or a shipped scenario. `operations` are custom ones that exist without `users_from`.

    `overrides` are the KEY=VALUE of each --set. Raises InputError with every problem, one a line.
    """
    path = _find(name_or_path)
    if re.search("[\ud800-\udfff]", str(path.absolute())):
        raise InputError(f"{one_line(str(path))}: the path isn't UTF-8, so results can't record it. Rename it.")
    if path.name.endswith(".resolved.json"):
        if overrides:
            raise InputError(f"--set can't change {path}, which is resolved already. Give it to `kfp-load cluster`.")
        return _read_resolved(path)
    root = None if path.suffix.lower() in (".py", ".zip", ".gz") else read_tree(path)
    if root is None or any(key.text in _PIPELINE_KEYS for key, _ in root.pairs or []):
        fix = "To run a pipeline once, use `kfp-load batch`; for load, name it in a scenario's `pipelines`."
        raise InputError(f"{path}: this looks like a pipeline or other code, not a scenario. {fix}")
    return msgspec.structs.replace(parse_scenario(overridden(root, overrides), operations), overrides=list(overrides))


def _find(typed: str) -> Path:
    shipped = shipped_scenarios()
    if not typed.strip():
        raise InputError(f"The scenario's name is empty. Name a file, or one of: {', '.join(shipped)}.")
    path = Path(typed) if os.path.exists(typed) else locate(typed.strip(), Path.cwd())
    # A folder called `pipelines` or `runs` must not hide the shipped scenario of that name.
    if path and not path.is_dir():
        return path
    if name := match(typed, shipped):
        return shipped[name]
    if path:
        return path
    nearby = [name for suffix in (".yaml", ".yml", ".json") if os.path.isfile(name := typed + suffix)]
    fix = suggest(typed, nearby) if nearby else suggest(Path(typed).stem, shipped)
    raise InputError(f"{one_line(typed)}: there is no such file or shipped scenario. {fix}")


def _read_resolved(path: Path) -> Scenario:
    try:
        scenario = msgspec.json.decode(read_text(path, MAX_RESOLVED_BYTES), type=Scenario)
    except (msgspec.DecodeError, RecursionError) as error:
        fix = "Only kfp-load writes files named *.resolved.json; give your own scenario another name."
        raise InputError(f"{path}: this isn't a resolved scenario ({one_line(str(error))}). {fix}") from None
    return relocated(scenario, lambda file: str(absolute(file, path.absolute().parent)))
