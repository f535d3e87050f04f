"""Fills the manual's generated parts from the code: python -m docs.generate [--check]

A part stands between `<!-- generated: NAME -->` and `<!-- end -->`, and is what the function NAME yields.
"""

# First, because Locust has to patch `ssl` before anything imports it.
from kfp_users.plugin.options import add_options

# isort: split
import inspect
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click
import msgspec
import yaml
from locust.argument_parser import get_empty_argument_parser
from msgspec import inspect as types

from kfp_users.cli import commands as program
from kfp_users.compare.model import Comparison
from kfp_users.results.exports import RUN_COLUMNS
from kfp_users.results.model import Result
from kfp_users.scenario.load_section import LOAD_KEYS
from kfp_users.scenario.loader import shipped_scenarios
from kfp_users.scenario.model import Abort, Limits, Preload, Scenario, Search, Stage
from kfp_users.scenario.operations import OPERATIONS
from kfp_users.scenario.schema import schema
from kfp_users.sim.settings import ROUTES
from kfp_users.tune.bounds import BOUNDS
from kfp_users.tune.model import Tuning

DOCS = Path(__file__).resolve().parent
PART = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
SCHEMA = schema()


def code(names: Iterable[object]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def commands() -> Iterator[str]:
    explained: set[tuple[str, str]] = set()
    for name, command in _leaves(program):
        arguments = [word for word in command.collect_usage_pieces(click.Context(command)) if word != "[OPTIONS]"]
        # A paragraph that starts with \b is a list of options for the terminal.
        paragraphs = [each for each in inspect.cleandoc(command.help or "").split("\n\n") if "\b" not in each]
        yield f"### {name}\n"
        yield f"`{' '.join(['kfp-load', name, *arguments])}`. {' '.join(' '.join(paragraphs).split())}\n"
        options = list(_options(name, command))
        new = [(usage, meaning) for usage, meaning in options if (usage, meaning) not in explained]
        lines = [f"- `{usage}`: {meaning}" for usage, meaning in new]
        if known := [re.split(r"[ ,]", usage)[0] for usage, meaning in options if (usage, meaning) in explained]:
            lines.append(f"- As above: {code(known)}")
        explained.update(options)
        yield from (*lines, "") if lines else ()


def _leaves(group: click.Group, prefix: str = "") -> Iterator[tuple[str, click.Command]]:
    for name, command in group.commands.items():
        yield from _leaves(command, f"{name} ") if isinstance(command, click.Group) else [(prefix + name, command)]


def _options(name: str, command: click.Command) -> Iterator[tuple[str, str]]:
    for option in (each for each in command.params if isinstance(each, click.Option) and not each.hidden):
        usage, meaning = option.get_help_record(click.Context(command))
        # The ranges of numbers are left to the error messages.
        meaning = re.sub(r"(; )?[\d<=]*x[<>]=?\d+\]", "]", meaning).replace("[]", "")
        yield usage.replace("INTEGER RANGE", "N"), " ".join(meaning.replace("<", r"\<").split())
    if name == "run":
        parser = get_empty_argument_parser(add_help=False)
        add_options(parser)
        for action in parser._action_groups[-1]._group_actions:
            value = "" if action.nargs == 0 else action.metavar or "|".join(action.choices or [action.dest.upper()])
            yield f"{action.option_strings[0]} {value}".strip(), action.help.replace("<", r"\<")


def shipped() -> Iterator[str]:
    for name, path in shipped_scenarios().items():
        yield f"- `{name}`: {yaml.safe_load(path.read_text())['description']}"


def keys() -> Iterator[str]:
    yield from _keys(SCHEMA, Scenario, "")


def line() -> Iterator[str]:
    properties = SCHEMA["properties"]["load"]["additionalProperties"]["anyOf"][1]["properties"]
    yield from (f"- `{key}`: {_resolved(properties[key])['description']}" for key in (*LOAD_KEYS, "pipeline"))


def _resolved(node: dict[str, Any]) -> dict[str, Any]:
    reference = node.get("allOf", [node])[0].get("$ref", "").rpartition("/")[2]
    return {**SCHEMA["definitions"][reference], "kind": reference, **node} if reference else node


def _mapping(node: Any) -> dict[str, Any] | None:
    """The form of a value that has keys of its own, wherever it is nested."""
    if not isinstance(node, dict):
        return None
    node = _resolved(node)
    inner = [*node.get("anyOf", ()), node.get("items"), node.get("additionalProperties")]
    return node if node.get("properties") else next(filter(None, map(_mapping, inner)), None)


def _keys(mapping: dict[str, Any], model: type | None, indent: str) -> Iterator[str]:
    models = {"limits": Limits, "abort": Abort, "search": Search, "preload": Preload, "stages": Stage}
    defaults = {field.name: field.default for field in msgspec.structs.fields(model)} if model else {}
    for key, node in mapping["properties"].items():
        node = _resolved(node)
        choices = f" One of {code(node['enum'])}." if "enum" in node else ""
        yield f"{indent}- `{key}`{_default(defaults.get(key), node)}: {node['description']}{choices}"
        # These have sections of their own, and a stage's preload is the scenario's.
        if key not in ("load", "expect") and not (indent and key == "preload") and (inner := _mapping(node)):
            yield from _keys(inner, models.get(key), indent + "  ")


def _default(value: object, node: dict[str, Any]) -> str:
    if not value or not isinstance(value, str | int | float) or "by default" in node["description"]:
        return ""
    if isinstance(value, str | bool):
        return f" (`{str(value).lower()}`)"
    if "%" in node.get("pattern", ""):
        return f" (`{value:.0%}`)"
    return f" (`{value:g}{ {'time': 's', 'rate': '/s'}.get(node.get('kind', ''), '') }`)"


def operations() -> Iterator[str]:
    classes: dict[str, list[str]] = {}
    meanings: dict[tuple[str, str], str] = {}
    for name, operation in OPERATIONS.items():
        properties = SCHEMA["properties"]["load"]["properties"][name]["anyOf"][1]["properties"]
        options = [
            f"{key}: {properties[key]['default']}" if "default" in properties[key] else key for key in operation.takes
        ]
        entry = f"`{name}`{'*' if operation.pipeline else ''}" + (f" ({code(options)})" if options else "")
        classes.setdefault(operation.user_class, []).append(entry)
        for key, option in operation.takes.items():
            choices = f" One of {code(option.choices)}." if hasattr(option, "choices") else ""
            meanings.setdefault((key, option.description + choices), name)
    yield from ("| Class | Operations, with their options' defaults |", "|---|---|")
    yield from (f"| `{name}` | {', '.join(entries)} |".replace("*", r"\*") for name, entries in classes.items())
    yield from ("", "| Option | Meaning |", "|---|---|")
    for (key, meaning), name in meanings.items():
        ambiguous = sum(key == other for other, _ in meanings) > 1
        yield f"| `{key}`{f' of `{name}`' if ambiguous else ''} | {meaning} |"


def tunable() -> Iterator[str]:
    components: dict[str, list[str]] = {}
    for setting, bounds in BOUNDS.items():
        component, _, name = setting.partition("/")
        if bounds.lowest != bounds.highest:
            entry = f"`{name or 'NAMESPACE/NAME/RESOURCE'}` ({bounds.lowest}\N{EN DASH}{bounds.highest})"
            components.setdefault(component, []).append(entry)
    yield from ("| Component | Settings and bounds |", "|---|---|")
    for component, entries in components.items():
        yield f"| {'Any' if component == '*' else code([component])} | {', '.join(entries)} |"


def result_fields() -> Iterator[str]:
    yield from _fields(Result, {Scenario})


def tuning_fields() -> Iterator[str]:
    yield from _fields(Tuning, _objects(Result))


def comparison_fields() -> Iterator[str]:
    yield from _fields(Comparison, set())


def _objects(root: type) -> set[type]:
    return {kind.cls for _, kind in _walk(types.type_info(root), "", set())}


def _walk(kind: types.Type, path: str, seen: set[type]) -> Iterator[tuple[str, types.StructType]]:
    """Each kind of object once, by the shortest path to it."""
    queue = [(path, kind)]
    for path, kind in queue:
        if isinstance(kind, types.StructType) and kind.cls not in seen:
            seen.add(kind.cls)
            yield path, kind
            queue += [(f"{path}.{field.encode_name}", inner) for field in kind.fields for inner in _inside(field.type)]


def _inside(kind: types.Type) -> list[types.Type]:
    inner = [*getattr(kind, "types", ()), *filter(None, (getattr(kind, a, None) for a in ("item_type", "value_type")))]
    return [leaf for each in inner for leaf in _inside(each)] if inner else [kind]


def _fields(root: type, known: set[type]) -> Iterator[str]:
    listed: set[tuple[object, ...]] = set()
    for path, kind in sorted(_walk(types.type_info(root), "", set(known)), key=lambda each: each[0]):
        names = []
        for field in kind.fields:
            values = tuple(value for each in _inside(field.type) for value in getattr(each, "values", ()))
            names.append(f"`{field.encode_name}`" + (f" ({', '.join(values)})" if values not in listed | {()} else ""))
            listed.add(values)
        source = f"../{kind.cls.__module__.replace('.', '/')}.py"
        yield f"- [{path[1:] or 'Top level'}]({source}){', as a list' if kind.array_like else ''}: {', '.join(names)}"


def run_columns() -> Iterator[str]:
    yield code(RUN_COLUMNS) + "."


def routes() -> Iterator[str]:
    yield code(ROUTES) + "."


def filled(text: str) -> str:
    return PART.sub(lambda part: part[1] + "\n".join(globals()[part[2]]()).strip() + "\n" + part[3], text)


def main() -> None:
    for page in sorted(DOCS.glob("*.md")):
        if (current := filled(page.read_text())) != page.read_text():
            if "--check" in sys.argv:
                sys.exit(f"{page.name} is out of date. Run: python -m docs.generate")
            page.write_text(current)


if __name__ == "__main__":
    main()
