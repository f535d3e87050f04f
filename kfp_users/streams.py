"""Standard output and error that can be closed, full or unread, without ending a command halfway."""

import io
import os
import sys
from typing import Any

_failures: list[OSError] = []


class _Descriptor(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            # A reader such as `head` leaves when it has what it wants.
            if self.fileno() == 1 and not isinstance(error, BrokenPipeError) and not _failures:
                _failures.append(error)
                print(f"Standard output can't be written: {error.strerror}. Send it elsewhere.", file=sys.stderr)
            return len(data)


def tolerate_failures() -> None:
    """From now on, what can't be written is discarded."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        stream = getattr(sys, name)
        if stream is None:
            # Takes the closed descriptor's number, which a socket or a result file would otherwise get.
            null = os.open(os.devnull, os.O_RDWR)
            os.set_inheritable(null, True)
            setattr(sys, name, os.fdopen(null, mode, errors="replace"))
        elif mode == "w" and stream is getattr(sys, f"__{name}__"):
            buffer = io.BufferedWriter(_Descriptor(stream.fileno(), mode, closefd=False))
            by_line = stream.line_buffering or stream.write_through
            setattr(sys, name, io.TextIOWrapper(buffer, stream.encoding, stream.errors, line_buffering=by_line))


def output_was_lost() -> bool:
    sys.stdout.flush()
    return bool(_failures)
