"""The options that name a server, for the commands that talk to one themselves."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

import click

if TYPE_CHECKING:
    from kfp_users.api.server import Api
    from kfp_users.api.session import Session

F = TypeVar("F", bound=Callable[..., object])


def target_options(*, required: bool) -> Callable[[F], F]:
    options = (
        click.option("-H", "--host", metavar="URL", required=required, help="The KFP server."),
        click.option(
            "--namespace", "namespaces", multiple=True, metavar="NAME", help="On a multi-user KFP. Repeatable."
        ),
        click.option("--insecure", is_flag=True, help="Don't verify the server's TLS certificate."),
    )

    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def open_session(
    host: str, namespaces: Sequence[str], insecure: bool, timeout: float = 60.0, api: "Api | None" = None
) -> "Session":
    from collections import Counter

    import gevent

    from kfp_users.api.host import parse_host
    from kfp_users.api.names import checked_namespaces
    from kfp_users.api.session import Session
    from kfp_users.api.transport import Target

    # Or gevent prints each Ctrl-C that finds it waiting.
    gevent.get_hub().NOT_ERROR += (KeyboardInterrupt,)
    return Session.open(
        Target(url=parse_host(host).url, insecure=insecure), checked_namespaces(namespaces), timeout, Counter(), api
    )
