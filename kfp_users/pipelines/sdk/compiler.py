"""Compiles one pipeline from a Python file: compiler.py FILE FUNCTION FOLDER SECONDS [WITHHELD_VARIABLE...].

It reads FILE's text, as UTF-8, from source.txt in FOLDER, and writes pipeline.yaml and outcome.json there. It also runs
in users' own environments, with the 1.8 SDK or kfp-tekton, so it imports only the SDK and its two neighbours, and keeps
to Python 3.7.
"""

from __future__ import annotations

import ast
import importlib
import importlib.util
import json
import linecache
import os
import signal
import sys
import time
import traceback
from pathlib import Path
from types import CodeType, ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kfp_users.pipelines.sdk import explanations, side_effects
else:
    # As a script, it has no package. Afterwards, the names are free for the user's modules.
    _HERE = os.path.dirname(os.path.realpath(__file__))
    sys.path.insert(0, _HERE)
    # Leave no __pycache__ among the user's files.
    sys.dont_write_bytecode = True
    import explanations
    import side_effects

    sys.path = [entry for entry in sys.path if entry != _HERE]
    del sys.modules["explanations"], sys.modules["side_effects"]

Refusal = explanations.Refusal


class Sdk:
    """Whichever SDK this interpreter has."""

    def __init__(self) -> None:
        try:
            import kfp
            import kfp.compiler
            import kfp.dsl
        except ImportError as error:
            raise Refusal(
                f"{sys.executable} can't import the KFP SDK ({error}). Install kfp there, or correct `python`."
            ) from None
        self.v1 = kfp.__version__.startswith("1.")
        self.compiler: Any = kfp.compiler.Compiler
        self.client: type | None = getattr(kfp, "Client", None)
        self._marked: list[Any] = []
        if self.v1:
            # A v1 pipeline stays a plain function. This is how the SDK's own command finds them.
            importlib.import_module("kfp.dsl._pipeline")._pipeline_decorator_handler = self._marked.append  # type: ignore[attr-defined]
            if importlib.util.find_spec("kfp_tekton"):
                self.compiler = importlib.import_module("kfp_tekton.compiler").TektonCompiler

    def pipeline_body(self, value: Any) -> Any:
        """The function that `@dsl.pipeline` decorated, if that is what `value` is."""
        if self.v1:
            return value if any(value is marked for marked in self._marked) else None
        return value.pipeline_func if _is_a(value, "GraphComponent") else None


def _is_a(value: Any, name: str) -> bool:
    """By name, since these classes moved between releases."""
    return any(base.__name__ == name and base.__module__.startswith("kfp.") for base in type(value).__mro__)


def new_module(path: Path, source: str) -> ModuleType:
    root = explanations.package_root(path)
    sys.path[:0] = [str(path.parent), str(root), os.getcwd()]
    package = ".".join(path.parent.relative_to(root).parts)
    name = f"{package}.{path.stem}" if package else path.stem
    # The file may be called json.py or __main__.py.
    module = ModuleType(name + "_" if name in sys.modules else name)
    module.__file__, module.__package__ = str(path), package
    sys.modules[module.__name__] = module

    # The SDK reads each component's source again, through this cache.
    linecache.cache[str(path)] = (len(source), None, [f"{line}\n" for line in source.split("\n")], str(path))
    return module


def run_file(module: ModuleType, path: Path, source: str, withheld: list[str], guard: side_effects.Guard) -> int | None:
    """Returns the file's line at which it was stopped, if it was."""
    try:
        # With our `annotations` future inherited, the SDK would see every type as a string.
        exec(compile(source, str(path), "exec", dont_inherit=True), vars(module))
    except (side_effects.Stopped, KeyError) as error:
        frames, variable = traceback.extract_tb(error.__traceback__), explanations.unset_variable(error)
        if variable in withheld:
            guard.stops.append((explanations.users_line(frames, path), f"read the credential {variable}"))
        elif isinstance(error, KeyError):
            raise
        return next(frame.lineno for frame in frames if frame.filename == str(path))
    return None


def pipelines_from(line: int, source: str) -> list[str]:
    """The pipelines that the statement at this line and the later ones define."""
    statements = ast.parse(source).body
    begun = sum(statement.lineno <= line for statement in statements)
    return [
        node.name
        for statement in statements[max(begun - 1, 0) :]
        for node in ast.walk(statement)
        if isinstance(node, ast.FunctionDef)
        and any("pipeline" in ast.dump(getattr(each, "func", each)) for each in node.decorator_list)
    ]


def choose(sdk: Sdk, module: ModuleType, function: str) -> Any:
    names = vars(module)
    bodies = {name: sdk.pipeline_body(value) for name, value in names.items() if sdk.pipeline_body(value)}
    components = [name for name, value in names.items() if _is_a(value, "BaseComponent")]
    if function:
        if function in bodies or function in components or (sdk.v1 and callable(names.get(function))):
            return names[function]
        fix = f"Name one of: {', '.join(bodies)}." if bodies else "Decorate the function with @dsl.pipeline."
        raise Refusal(f"it has no pipeline named {function}. {fix}")

    own = {name: body for name, body in bodies.items() if body.__module__ == module.__name__} or bodies
    nested = {used for name, body in own.items() for used in _names_used(body.__code__) if used != name}
    outermost = [name for name in own if name not in nested] or list(own) or components
    # One pipeline may go by two names.
    choices = list({id(names[name]): name for name in outermost}.values())
    if len(choices) == 1:
        return names[choices[0]]
    if not own:
        raise Refusal("it defines no pipeline. Decorate a function with @dsl.pipeline, outside `if __name__ == ...`.")
    example = f"{Path(module.__file__ or '').name}:{choices[0]}"
    raise Refusal(f"it defines several pipelines: {', '.join(choices)}. Name one, as in {example}.")


def _names_used(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_used(each) for each in code.co_consts if isinstance(each, CodeType)))


def compile_file(path: Path, function: str, folder: Path, withheld: list[str]) -> dict[str, Any]:
    guard = side_effects.Guard(folder, lambda: explanations.users_line(traceback.extract_stack(), path))
    sdk = stopped_at = None
    try:
        sdk = Sdk()
        source = (folder / "source.txt").read_text(encoding="utf-8")
        guard.install(sdk.client)
        start, module = time.perf_counter(), new_module(path, source)
        stopped_at = run_file(module, path, source, withheld, guard)
        unreached = pipelines_from(stopped_at, source) if stopped_at else []
        if function in unreached or (unreached and not function):
            raise side_effects.Stopped
        sdk.compiler().compile(choose(sdk, module, function), str(folder / "pipeline.yaml"))
        return {"seconds": time.perf_counter() - start, "prevented": _prevented(guard, stopped_at)}
    except BaseException as error:
        problem = (
            "" if isinstance(error, side_effects.Stopped) else explanations.explain(error, path, bool(sdk and sdk.v1))
        )
        if guard.stops:
            place, attempt = guard.stops[-1]
            problem = (
                f"{place}: it tried to {attempt} before its pipeline was complete, and was stopped. Move that "
                f"{explanations.UNDER_MAIN}, or compile it yourself and give the YAML. {problem and 'Then: '}{problem}"
            )
        return {"error": problem, "missing": [*guard.missing, *_sought(error)]}


def _prevented(guard: side_effects.Guard, stopped_at: int | None) -> list[str]:
    lines = [
        f"{place}: it tried to overwrite {file}, which was left as it is." for file, place in guard.diverted.items()
    ]
    lines += [f"{place}: it tried to {attempt}, and was stopped." for place, attempt in dict.fromkeys(guard.stops)]
    if stopped_at:
        lines[-1] += " The rest of the file didn't run."
    return lines


def _sought(error: BaseException) -> list[str]:
    """The paths at which the missing module or file would be."""
    if isinstance(error, ModuleNotFoundError) and error.name:
        return [error.name.replace(".", "/") + ending for ending in ("", ".py")]
    named = isinstance(error, FileNotFoundError) and isinstance(error.filename, (str, os.PathLike))
    return [os.fspath(error.filename)] if isinstance(error, OSError) and named else []


def main() -> None:
    file, function, folder, seconds, *withheld = sys.argv[1:]
    # The parent enforces the limit; this ends us if the parent has been killed.
    signal.alarm(int(float(seconds)) + 5)
    sys.argv = [file]
    # Standard error is a file, kept for an interpreter that can't start. The user's prints must not fill it.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    outcome = compile_file(Path(file), function, Path(folder), withheld)
    Path(folder, "outcome.json").write_text(json.dumps(outcome), encoding="ascii")
    # Don't wait for threads that the file started.
    os._exit(0)


if __name__ == "__main__":
    main()
