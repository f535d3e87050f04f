"""Gives a cause to a test that KFP kept from starting."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from kfp_users.api.transport import Target
from kfp_users.diagnose.causes import causes_now
from kfp_users.errors import KfpFailed, ServerError
from kfp_users.kube.cluster import Cluster
from kfp_users.master.options import TestOptions
from kfp_users.observe.inspection.server import inspect_server
from kfp_users.report.terminal import cause_lines
from kfp_users.results.installation import Inspection, Installation

_MOST_CAUSES = 2


@contextmanager
def diagnosed(target: Target, namespaces: Sequence[str], options: TestOptions) -> Iterator[None]:
    """Use it before any cleanup, which would delete the runs that show the trouble."""
    try:
        yield
    except KfpFailed as error:
        place = options.kubeconfig, options.context
        inspection = Inspection(url=target.url, installation=Installation())
        cluster = Cluster(*place, simulated=target.simulated, disabled=options.no_cluster)
        cluster.check()
        if not cluster.absent:
            inspection = inspect_server(target, namespaces, *place, no_cluster=False)
        inspection.api_error = error.said or None
        lines = [line.plain for line in cause_lines(causes_now(inspection)[0][:_MOST_CAUSES])]
        if lines and inspection.faults and not inspection.confirmed_by:
            lines.insert(0, f"Nothing confirms that context {inspection.installation.context} is the server's. There:")
        raise ServerError("\n".join([str(error), *lines])) from None
