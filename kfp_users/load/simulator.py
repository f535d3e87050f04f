"""The embedded simulator, in a process of its own so that it doesn't take the generator's time."""

import atexit
import subprocess
import sys
from functools import cache

from kfp_users.errors import ServerError

# Stands in Locust's host field.
SIMULATED = "simulated"


@cache
def simulator_url() -> str:
    """Starts it, once. It ends with this process, however that ends, because its standard input then closes."""
    process = subprocess.Popen(
        [sys.executable, "-m", "kfp_users.sim", "--port", "0", "--exit-with-stdin"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    atexit.register(process.kill)
    words = process.stdout.readline().split() if process.stdout else []
    if not words:
        raise ServerError("The simulator did not start. Run `kfp-load sim` to see why.")
    return words[-1]
