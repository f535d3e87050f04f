"""KFP's errors (gRPC status codes) and its timestamps."""

import functools
import time
from datetime import datetime
from enum import IntEnum


class Code(IntEnum):
    INVALID_ARGUMENT = 3
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    FAILED_PRECONDITION = 9
    ABORTED = 10
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAUTHENTICATED = 16


_HTTP_STATUS = {3: 400, 5: 404, 6: 409, 7: 403, 9: 400, 10: 409, 12: 501, 13: 500, 16: 401}


class ApiError(Exception):
    """A refusal. A `bare` one comes from the gateway, before the API server's own code, and has no details."""

    def __init__(self, code: Code, message: str, *, bare: bool = False) -> None:
        super().__init__(message)
        self.code = code
        self.bare = bare

    @property
    def http_status(self) -> int:
        return _HTTP_STATUS[self.code]


def invalid(message: str) -> ApiError:
    return ApiError(Code.INVALID_ARGUMENT, f"Invalid input error: {message}")


def internal(message: str) -> ApiError:
    return ApiError(Code.INTERNAL, f"InternalServerError: {message}")


def not_found(kind: str, identifier: str) -> ApiError:
    return ApiError(Code.NOT_FOUND, f"ResourceNotFoundError: {kind} {identifier} not found")


def stamp(seconds: float) -> str:
    """RFC 3339 in whole seconds, which is all that KFP stores."""
    return _stamp(int(seconds))


@functools.lru_cache(maxsize=4096)
def _stamp(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def parse_stamp(text: str) -> int:
    try:
        moment = datetime.fromisoformat(text)
        if moment.tzinfo:
            return int(moment.timestamp())
    except ValueError:
        pass
    raise ApiError(Code.INVALID_ARGUMENT, f"invalid google.protobuf.Timestamp value {text!r}", bare=True)
