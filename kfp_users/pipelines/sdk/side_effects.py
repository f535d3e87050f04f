"""Keeps a user's file from calling KFP or changing existing files while it is compiled.

This guards against accidents, such as a script that ends by starting a run. It is no sandbox. Like compiler.py, it
keeps to Python 3.7 and the standard library.
"""

from __future__ import annotations

import builtins
import io
import os
import re
import shutil
import socket
import ssl
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

# KFP's own API, and the Kubernetes objects that start a run or store a pipeline.
_API = r"/apis/(?:v[12]beta1|pipelines\.kubeflow\.org|argoproj\.io|tekton\.dev)/"
_REQUEST = re.compile(rf"([A-Z]+) \S*?({_API}[^\s?]*)".encode())
_PROGRAM = re.compile(
    r"(?:^|[;&|(]|\s-[cm]\s)\s*(?:\S*/)?"
    r"(kfp|dsl-compile\S*|(?:kubectl|oc|argo|tkn)(?=\s(?:.*\s)?(?:apply|create|replace|delete|submit|start)\s))(?:\s|$)"
    rf"|({_API})"
)
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
# Libraries maintain these when they are imported.
_CACHES = {".cache", "Caches", "__pycache__"}


class Stopped(BaseException):
    """Not an Exception, so that the file's own handlers and retries let it pass."""


class Guard:
    def __init__(self, scratch: Path, place: Callable[[], str]) -> None:
        """`place` gives the user's line that is running."""
        # What the file tried to do, each with its place.
        self.stops: list[tuple[str, str]] = []
        self.diverted: dict[Path, str] = {}
        # Relative paths that it tried to read, and that don't exist.
        self.missing: list[str] = []
        self._scratch = scratch.resolve()
        self._place = place
        self._created = {self._scratch}
        self._copies: dict[Path, Path] = {}
        self._open = builtins.open

    def install(self, client: type | None) -> None:
        """`client` is the SDK's Client."""
        if client:
            self._disarm(client)
        senders = (socket.socket, "send"), (socket.socket, "sendall"), (ssl.SSLSocket, "send"), (ssl.SSLObject, "write")
        for owner, name in senders:
            setattr(owner, name, self._checking_requests(getattr(owner, name)))
        builtins.open = io.open = self._open_copy
        if hasattr(sys, "addaudithook"):
            sys.addaudithook(self._audit)

    def stop(self, attempt: str) -> NoReturn:
        self.stops.append((self._place(), attempt))
        raise Stopped

    def _disarm(self, client: Any) -> None:
        """Many files make a client at their top, so that does nothing. Only using it stops them."""

        def stopping(name: str) -> Callable[..., NoReturn]:
            return lambda *_, **__: self.stop(f"call KFP ({name})")

        def attribute(_: object, name: str) -> NoReturn:
            if name.startswith("__"):
                raise AttributeError(name)
            self.stop("call KFP")

        for name, value in list(vars(client).items()):
            if callable(value) and not name.startswith("_"):
                setattr(client, name, stopping(name))
        client.__init__, client.__getattr__ = lambda *_, **__: None, attribute

    def _checking_requests(self, send: Callable[..., Any]) -> Callable[..., Any]:
        """At the socket, so that it holds for any HTTP library. Other requests, as for a component's YAML, go out."""

        def checked(connection: object, data: Any, *args: Any, **kwargs: Any) -> Any:
            found = _REQUEST.match(bytes(data[:2048]))
            if found:
                self.stop(f"call KFP ({found[1].decode()} {found[2].decode('latin-1')})")
            return send(connection, data, *args, **kwargs)

        return checked

    def _open_copy(self, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        """Writes to an existing file go to a copy, which later reads get too."""
        if not isinstance(file, (str, bytes, os.PathLike)):
            return self._open(file, mode, *args, **kwargs)
        path = _real(file)
        if path not in self._copies and set(mode) & set("wa+") and self._is_protected(path):
            copy = self._scratch / f"copy-{len(self._copies)}{path.suffix}"
            if "w" not in mode:
                shutil.copyfile(path, copy)
            self._copies[path], self.diverted[path] = copy, self._place()
        try:
            return self._open(self._copies.get(path, file), mode, *args, **kwargs)
        except FileNotFoundError:
            if not os.path.isabs(file):
                self.missing.append(os.fsdecode(file))
            raise

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        """The changes that can't be sent to a copy."""
        if event == "open" and args[2] & _WRITING and not args[2] & os.O_EXCL:
            self._check_change("overwrite", args[0])
        if (event == "open" and args[2] & os.O_CREAT) or event == "os.mkdir":
            self._note_new(args[0])
        elif event == "os.truncate":
            self._check_change("overwrite", args[0])
        # With a folder's descriptor, it is a step of an rmtree that was allowed.
        elif event == "shutil.rmtree" or (event == "os.remove" and args[1] in (None, -1)):
            self._check_change("delete", args[0], folders=True)
        elif event == "os.rename":
            self._check_change("move", args[0], folders=True)
            self._check_change("overwrite", args[1])
            self._note_new(args[1])
        elif event in ("os.system", "subprocess.Popen", "os.exec", "os.posix_spawn"):
            self._check_command(args[0 if event == "os.system" else 1])

    def _check_command(self, command: Any) -> None:
        words = [command] if isinstance(command, (str, bytes, os.PathLike)) else command
        found = _PROGRAM.search(" ".join(map(os.fsdecode, words)))
        if found:
            self.stop(f"run {found[1]}" if found[1] else "call KFP through another program")

    def _check_change(self, verb: str, file: Any, *, folders: bool = False) -> None:
        if not isinstance(file, int) and self._is_protected(_real(file), folders=folders):
            self.stop(f"{verb} {_real(file)}")

    def _note_new(self, file: Any) -> None:
        if not isinstance(file, int) and not os.path.lexists(file):
            self._created.add(_real(file))

    def _is_protected(self, path: Path, *, folders: bool = False) -> bool:
        exists = os.path.isfile(path) or (folders and os.path.isdir(path))
        in_cache = not _CACHES.isdisjoint(path.parts) and Path.cwd() not in path.parents
        return exists and not in_cache and self._created.isdisjoint((path, *path.parents))


def _real(file: Any) -> Path:
    return Path(os.path.realpath(os.fsdecode(file)))
