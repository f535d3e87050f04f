"""Runs several kfp-load commands, and pays for the imports once. None of them may start a load test."""

import io
import json
import os
import runpy
import sys
import traceback
from contextlib import redirect_stderr, redirect_stdout
from unittest.mock import patch


def outcome(arguments):
    variables = next((each for each in arguments if isinstance(each, dict)), {})
    sys.argv = ["kfp-load", *(str(each) for each in arguments if not isinstance(each, dict))]
    out, err = (io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True) for _ in range(2))
    code = 0
    with redirect_stdout(out), redirect_stderr(err), patch.dict(os.environ, variables):
        try:
            runpy.run_module("kfp_users", run_name="__main__")
        except SystemExit as stop:
            code = int(stop.code or 0)
        except Exception:
            traceback.print_exc()
            code = -1
    return code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode()


if __name__ == "__main__":
    print(json.dumps({name: outcome(arguments) for name, arguments in json.load(sys.stdin).items()}))
