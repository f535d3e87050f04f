"""The names of a user's own operations, read from the source without running it."""

import ast
import os
import sys
import warnings
from dataclasses import dataclass, field
from pathlib import Path

from kfp_users.scenario.tree import MAX_BYTES
from kfp_users.scenario.words import Invalid
from kfp_users.text import one_line, size

MAX_FILES = 200

_NO_OPERATIONS = {*sys.stdlib_module_names, "kfp_users", "locust", "gevent", "kfp", "kubernetes"}


@dataclass
class CustomOperations:
    names: set[str] = field(default_factory=set)
    # False when classes come from a source that wasn't read, so that other names may turn out to exist.
    complete: bool = True
    files: set[Path] = field(default_factory=set)

    def read(self, path: Path) -> None:
        """Add the operations of a file, and of the neighbours that it imports."""
        waiting = [path]
        while waiting and len(self.files) < MAX_FILES:
            file = waiting.pop()
            if file not in self.files:
                self.files.add(file)
                nodes = list(ast.walk(_parse(file)))
                self.names |= _operations(nodes)
                waiting += self._neighbours(nodes, file, path.parent)
        self.complete = self.complete and not waiting

    def _neighbours(self, nodes: list[ast.AST], file: Path, root: Path) -> list[Path]:
        bases = {ast.unparse(base) for node in nodes if isinstance(node, ast.ClassDef) for base in node.bases}
        files = []
        for node in nodes:
            if not isinstance(node, ast.Import | ast.ImportFrom):
                continue
            for alias in node.names:
                folder, parts = root, alias.name.split(".")
                if isinstance(node, ast.ImportFrom):
                    parts = [*(node.module or "").split("."), alias.name]
                    folder = file.parents[min(node.level, len(file.parents)) - 1] if node.level else root
                found = _module_files(folder, parts)
                files += found
                bound = alias.asname or alias.name
                is_class = alias.name == "*" or parts[-1][0].isupper() or any(b.startswith(f"{bound}.") for b in bases)
                if is_class and not found and parts[0] not in _NO_OPERATIONS:
                    self.complete = False
        return files


def _module_files(folder: Path, parts: list[str]) -> list[Path]:
    """The files that importing a dotted name from `folder` would run."""
    stems = [folder.joinpath(*parts[: length + 1]) for length in range(len(parts))]
    return [file for stem in stems for file in (Path(f"{stem}.py"), stem / "__init__.py") if os.path.isfile(file)]


def _parse(path: Path) -> ast.Module:
    try:
        with path.open("rb") as file:
            source = file.read(MAX_BYTES + 1)
        if len(source) > MAX_BYTES:
            raise Invalid(f"{path} is larger than the limit of {size(MAX_BYTES)}. Check that it is the right file.")
        # Python repeats any warning when the file is imported.
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except SyntaxError as error:
        raise Invalid(f"{path}:{error.lineno or 1} isn't valid Python ({one_line(error.msg)}). Fix it.") from None
    except (OSError, ValueError, RecursionError, MemoryError) as error:
        raise Invalid(f"{path} can't be read as Python ({one_line(str(error))}). Check the file.") from None


def _operations(nodes: list[ast.AST]) -> set[str]:
    aliases = {node.asname for node in nodes if isinstance(node, ast.alias) and node.name == "operation"}
    return {
        node.name
        for node in nodes
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        and any(_last_name(decorator) in {"operation", *aliases} for decorator in node.decorator_list)
    }


def _last_name(decorator: ast.expr) -> str:
    if isinstance(decorator, ast.Call):
        return _last_name(decorator.func)
    return decorator.attr if isinstance(decorator, ast.Attribute) else getattr(decorator, "id", "")
