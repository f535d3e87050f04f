"""The built-in operations use only what KfpUser offers everyone. The file is parsed, to avoid importing Locust."""

import ast

from kfp_users.scenario.operations import OPERATIONS
from tests.support.product import ROOT

TREE = ast.parse((ROOT / "kfp_users" / "users" / "built_in.py").read_text())


def nodes(kind):
    return [node for node in ast.walk(TREE) if isinstance(node, kind)]


def test_they_use_no_private_member():
    assert [node.attr for node in nodes(ast.Attribute) if node.attr.startswith("_")] == []
    assert not {"getattr", "vars"} & {node.id for node in nodes(ast.Name)}


def test_they_import_nothing_private_and_nothing_that_reaches_the_executor_or_the_master():
    imported = {f"{node.module}.{alias.name}" for node in nodes(ast.ImportFrom) for alias in node.names}
    imported |= {alias.name for node in nodes(ast.Import) for alias in node.names}
    internal = tuple(f"kfp_users.{name}" for name in ("worker", "messages", "master", "tracking", "plugin"))
    assert {name for name in imported if name.startswith(internal) or "._" in name} == {
        "kfp_users.tracking.page_check.Walk"
    }


def test_each_method_matches_its_row_in_the_table_of_operations():
    methods = {
        method.name: (user_class.name, {argument.arg for argument in method.args.args[1:]})
        for user_class in nodes(ast.ClassDef)
        for method in user_class.body
        if isinstance(method, ast.FunctionDef) and "operation" in map(ast.unparse, method.decorator_list)
    }
    assert methods == {name: (row.user_class, set(row.takes)) for name, row in OPERATIONS.items()}
