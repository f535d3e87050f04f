"""The embedded simulator, in its own process so that it doesn't slow the generator down."""

import atexit
import subprocess
import sys
from functools import cache

from kfp_users.errors import ServerError

# Shown in Locust's host field instead of the simulator's URL.
SIMULATED = "simulated"


@cache
def simulator_url(flavour: str = "2.17") -> str:
    """Starts the simulator on first use. It exits when its standard input closes, so it never outlives this process."""
    process = subprocess.Popen(
        [sys.executable, "-m", "kfp_users.sim", "--port", "0", "--exit-with-stdin", "--set", f"flavour={flavour}"],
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
