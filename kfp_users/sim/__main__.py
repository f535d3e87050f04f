"""`python -m kfp_users.sim`: the simulator without the rest of the command line, for a parent process to start."""

import argparse
import sys

from kfp_users.errors import InputError
from kfp_users.sim.server import serve
from kfp_users.sim.settings import from_assignments


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m kfp_users.sim", description="Serve a simulated KFP API.")
    parser.add_argument("--port", type=int, default=0, help="default: 0, which takes a free one")
    parser.add_argument("--bind", default="127.0.0.1", metavar="ADDR", help="default: %(default)s")
    parser.add_argument("--set", action="extend", nargs="+", default=[], metavar="KEY=VALUE", help="a setting")
    parser.add_argument("--exit-with-stdin", action="store_true", help="end when stdin closes, and on no signal")
    options = parser.parse_args()
    try:
        serve(from_assignments(options.set), options.bind, options.port, options.exit_with_stdin)
    except InputError as error:
        print(error, file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
