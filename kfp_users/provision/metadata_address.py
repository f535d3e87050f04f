"""Where the metadata store answers gRPC-web, for the operations that call it."""

import os
import re

from msgspec import structs

from kfp_users.api.failures import CallFailed
from kfp_users.api.host import parse_host
from kfp_users.api.metadata import MetadataStore
from kfp_users.api.session import Session
from kfp_users.api.transport import UnmeasuredCaller
from kfp_users.errors import ServerError
from kfp_users.scenario.model import Scenario
from kfp_users.scenario.operations import Trait

VARIABLE = "KFP_METADATA_URL"
_ADDRESS = f"{VARIABLE} to the address of the Service metadata-envoy-service, port 9090."


def find_metadata_store(scenario: Scenario, session: Session) -> None:
    """Sets the server's `metadata_url`, if the scenario needs it. Raises KfpLoadError."""
    server, lines = session.server, scenario.lines_with(Trait.READS_PIPELINE_METRICS | Trait.WRITES_STEPS)
    if not lines or server.artifact_api or server.target.simulated:
        return
    # The UI doesn't pass on a step's calls to the cache.
    fix = f"Set {_ADDRESS}" if scenario.lines_with(Trait.WRITES_STEPS) else f"Point -H at KFP's UI, or set {_ADDRESS}"
    if given := os.environ.get(VARIABLE, "").strip():
        url = parse_host(given, VARIABLE).url
    elif server.simulated:
        return
    elif not (url := usual_address(server.target.url, through_ui=server.through_ui)):
        raise ServerError(f"{lines[0].name} needs the metadata store, whose address isn't known. {fix}")
    try:
        MetadataStore(UnmeasuredCaller(session.transport, session.counts, "preflight", 2), url).count_artifact_types()
    except CallFailed as failure:
        if failure.status in (None, 403) and parse_host(url).name not in ("localhost", "127.0.0.1", "::1"):
            fix += " Kubeflow's and OpenShift AI's NetworkPolicies keep other pods from it: a port-forward gets there."
        raise ServerError(f"{lines[0].name} needs the metadata store, but {url} failed ({failure}). {fix}") from None
    session.server = structs.replace(server, metadata_url=url)


def usual_address(url: str, *, through_ui: bool) -> str:
    """The UI calls the root of its own host. Inside a cluster, Envoy stands beside the API server."""
    host = parse_host(url)
    if through_ui:
        return host.origin
    service = re.fullmatch(r"ml-pipeline((\.[a-z0-9-]+)?|\.[a-z0-9-]+\.svc(\..+)?)", host.name)
    return f"http://metadata-envoy-service{service[1]}:9090" if service else ""
