"""Compiles one pipeline from a Python file: compiler.py FILE FUNCTION FOLDER SECONDS.

It writes pipeline.yaml and outcome.json into FOLDER. It also runs in users' own environments, with the 1.8 SDK or
kfp-tekton, so it imports nothing of ours and keeps to Python 3.7.
"""

from __future__ import annotations

import codecs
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
from typing import Any

_V1_SIGNS = ("kfp_tekton", "ContainerOp", "_from_func", "func_to_container_op", "from 'kfp", "module 'kfp", "'kfp.")


class Refusal(Exception):
    """Its text holds the cause and the fix."""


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


def _package_root(path: Path) -> Path:
    """The folder from which the file is imported: the one above its outermost package."""
    root = path.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root = root.parent
    return root


def load_module(path: Path) -> ModuleType:
    root = _package_root(path)
    sys.path[:0] = [str(path.parent), str(root)]
    package = ".".join(path.parent.relative_to(root).parts)
    name = f"{package}.{path.stem}" if package else path.stem
    # The file may be called json.py or __main__.py.
    module = ModuleType(name + "_" if name in sys.modules else name)
    module.__file__, module.__package__ = str(path), package
    sys.modules[module.__name__] = module

    source: bytes | str = path.read_bytes()
    if isinstance(source, bytes) and source.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        source = path.read_text(encoding="utf-16")
        # The SDK reads each component's source again, through this cache.
        linecache.cache[str(path)] = (len(source), None, source.splitlines(True), str(path))
    # With our `annotations` future inherited, the SDK would see every type as a string.
    exec(compile(source, str(path), "exec", dont_inherit=True), vars(module))
    return module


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
    raise Refusal(f"it holds several pipelines: {', '.join(choices)}. Name one, as in {example}.")


def _names_used(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_used(each) for each in code.co_consts if isinstance(each, CodeType)))


def _is_users(file: str, root: Path) -> bool:
    return root in Path(file).parents and "site-packages" not in Path(file).parts and file != __file__


def explain(error: BaseException, path: Path, v1: bool) -> str:
    """The innermost line of the user's own code, the cause and a fix."""
    root = _package_root(path)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_users(frame.filename, root)]
    place = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else str(path)
    cause = str(error)
    if isinstance(error, Refusal):
        return f"{path}: {cause}"
    if isinstance(error, SyntaxError) and _is_users(error.filename or "", root):
        place, cause = f"{error.filename}:{error.lineno or 1}", error.msg

    fix = "Correct the file."
    if isinstance(error, SystemExit):
        fix = 'Move what ends the program under `if __name__ == "__main__":`.'
    elif isinstance(error, ImportError) and ("'kfp.kubernetes'" in cause or "'kubernetes' from 'kfp'" in cause):
        fix = f"Install kfp-kubernetes for {sys.executable}, or set `python` to an interpreter that has it."
    elif not v1 and isinstance(error, (ImportError, AttributeError)) and any(sign in cause for sign in _V1_SIGNS):
        fix = "If it is written for the 1.8 SDK or kfp-tekton, set `python` to an interpreter that has it."
    elif isinstance(error, ImportError):
        fix = f"Install what is missing for {sys.executable}, or set `python` to an interpreter that has it."
    return f"{place}: {type(error).__name__}: {' '.join(cause.split())[:500].rstrip('.')}. {fix}"


def compile_file(path: Path, function: str, output: Path) -> dict[str, Any]:
    sdk = None
    try:
        sdk = Sdk()
        # Leave no __pycache__ among the user's files.
        sys.dont_write_bytecode = True
        start = time.perf_counter()
        sdk.compiler().compile(choose(sdk, load_module(path), function), str(output))
        return {"seconds": time.perf_counter() - start}
    except BaseException as error:
        return {"error": explain(error, path, bool(sdk and sdk.v1))}


def main() -> None:
    file, function, folder, seconds = sys.argv[1:]
    # The parent enforces the limit; this ends us if the parent has been killed.
    signal.alarm(int(float(seconds)) + 5)
    sys.argv = [file]
    sys.path = [entry for entry in sys.path if entry != os.path.dirname(os.path.realpath(__file__))]
    # Standard error is a file, kept for an interpreter that can't start. The user's prints must not fill it.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    outcome = compile_file(Path(file), function, Path(folder, "pipeline.yaml"))
    Path(folder, "outcome.json").write_text(json.dumps(outcome), encoding="ascii")
    # Don't wait for threads that the file started.
    os._exit(0)


if __name__ == "__main__":
    main()
