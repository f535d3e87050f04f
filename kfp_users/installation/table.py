"""What KFP is made of: how each component is found, what it calls, and what it answers for."""

from typing import NamedTuple

from kfp_users import text
from kfp_users.results import pods
from kfp_users.results import run_evidence as runs
from kfp_users.results.installation import Installation, Role
from kfp_users.results.model import Component, Kind


class Part(NamedTuple):
    title: str
    # It completes "failed to" and "was slow to".
    job: str
    # The next step when nothing sharper is known, and the kind of such a cause.
    advice: str
    kind: Kind = "unavailable"
    calls: tuple[Component, ...] = ()
    # The states of a run, and the parts of a run's time or of a pod's start, that end when it has done its job.
    states: tuple[str, ...] = ()
    times: tuple[str, ...] = ()
    # Of its workload: the role, and patterns of its name and of its image's. OpenShift AI adds a name of its own.
    role: Role | None = None
    names: str = ""
    images: str = ""
    # Patterns of how its callers' errors name it: by its usual Service, and by its port or its protocol's words.
    services: str = ""
    errors: str = ""
    # The usual port of that Service, for the runs' pods.
    port: int | None = None


# A component comes before all that call it, so of two that an error names, the first is nearer the root.
PARTS: dict[Component, Part] = {
    "node": Part(
        "a node",
        "run pods",
        "Free what the message says is short. Look at the node's CPU, disk, container runtime and network plugin.",
        "resources",
        states=(
            *(runs.CREATING, "PodInitializing", "FailedCreatePodSandBox", "NetworkNotReady"),
            *("FailedAttachVolume", "Evicted", "ContainerStatusUnknown"),
        ),
        times=("pod_overhead", pods.STARTING, pods.REPORTING),
        errors=r"\bEvicted\b|node was low on|[Nn]ode (is )?shut(ting )?down|NodeLost|OutOf(cpu|memory|pods)"
        r"|Eviction API: |Taint manager: |inotify|pthread_create|create new OS thread|failed to reserve \w+ name"
        r"|/var/lib/(containerd|docker|containers)/.*no space left",
    ),
    "dns": Part(
        "the cluster's DNS",
        "resolve names",
        "Check that CoreDNS is up and answers, and that no NetworkPolicy keeps KFP's pods from port 53.",
        role="dns",
        # "No such host" is an answer, and is about the name.
        errors=r"lookup \S+( on \S+)?: (?!no such host)|udp \S*:53\b|Temporary failure in name resolution",
    ),
    "quota": Part(
        "a ResourceQuota",
        "admit objects",
        "Raise what the message says is used up.",
        "configured limit",
        errors=r"(exceeded|failed|status unknown for) quota: ",
    ),
    "admission": Part(
        "Kubernetes' admission",
        "accept objects",
        "Change the policy that the message names, or the objects that it refuses.",
        "configured limit",
        errors=r"admission webhook|failed calling webhook|ValidatingAdmissionPolicy|is forbidden: (?!User )"
        r"|violates PodSecurity|has runAsNonRoot|breaks non-root policy",
    ),
    "control-plane": Part(
        "Kubernetes' control plane",
        "serve KFP's requests",
        "Look at kube-apiserver and etcd: their health, latency and size, or ask whoever runs the cluster.",
        calls=("admission", "quota"),
        errors=r"etcdserver: |the server (has received too many|was unable to|is currently unable|could not find the)"
        r'|request did not complete within|apiserver (not ready|is shutting)|https://[^/ "]+:6?443/apis?/'
        r"|Waited for K8S request|kube-root-ca",
    ),
    "image": Part(
        "the image's registry",
        "deliver it",
        "Check the image's name, and that the nodes can reach its registry and have its pull secret. "
        "The scenario's `image` sets that of the built-in steps, and the API server's V2_DRIVER_IMAGE and "
        "V2_LAUNCHER_IMAGE those of KFP's own containers.",
        states=("ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "ImageInspectError", runs.PULLING),
        times=("image_pull", pods.PULLING),
        errors="failed to look-up entrypoint.*",
    ),
    "database": Part(
        "the database",
        "execute KFP's statements",
        "Mend what the database's message says. Its own log may say more.",
        role="database",
        names=r"mysql|mariadb(-.+)?|postgres(-deployment|-service)?|cloudsqlproxy|kfp-db",
        services=r"mysql|mariadb[\w-]*|postgres(-service)?|kfp-db[\w-]*",
        port=3306,
        # A statement that doesn't fit the schema or the data (SQLSTATE 42S and 23) is its sender's.
        errors=r"Error \d{4}(:| \((?!42S|23))|mysql_\w+ (failed|aborted)|MySQL server|:(3306|5432)\b"
        r"|driver: bad connection|invalid connection|authentication plugin|packet for query is too large"
        r"|\(SQLSTATE (?!42|23)",
    ),
    "object-store": Part(
        "the object store",
        "store or return files",
        "Check that it is up at the address in the message, has room, and that KFP's key and bucket are valid.",
        calls=("dns",),
        role="object-store",
        names=r"minio(-.+)?|seaweedfs",
        services=r"minio[\w-]*|seaweedfs",
        port=9000,
        errors=r"failed to (put|get) file|(Put|Get|Head)Object|ListObjects|blob \(|[Bb]ucket\b"
        r"|[Oo]bject ?[Ss]tor(e|age)"
        r"|(up|down)load\w* (output |input )?artifact|SignatureDoesNotMatch|InvalidAccessKeyId|minio-artifact",
    ),
    "metadata-store": Part(
        "the metadata store",
        "answer the runs' pods",
        "Check that it is up, that the runs' pods can resolve its name in DNS, and that no NetworkPolicy keeps them "
        "from it.",
        calls=("database", "dns"),
        times=("drivers",),
        role="metadata-store",
        names=r"metadata-grpc(-deployment|-server|-service)?|ds-pipeline-metadata-grpc-.+|mlmd",
        images=r"ml_metadata_store_server|(odh-)?mlmd-grpc-server.*",
        services=r"[\w-]*metadata-grpc[\w-]*",
        port=8080,
        errors=r"^(?!.*[Cc]ache).*(KFP driver|MLMD|[Ee]xecution|Context|Artifact|(Get|Put)Events).*rpc error",
    ),
    "api-server": Part(
        "the API server",
        "answer calls",
        "Look for that error in its log.",
        "bug",
        calls=("database", "object-store", "control-plane", "dns"),
        times=("submit",),
        role="api-server",
        names=r"(.+-)?ml-pipeline|ds-pipeline-(?!metadata|visualization|persist|scheduled|workflow|ui-).+|kfp-api",
        images=r"(kfp|(odh-ml|ds)-pipelines)-api-server.*",
        services=r"ml-pipeline|kfp-api",
        port=8887,
        # The driver and the launcher call it for the cache, and without a metadata store for their tasks and artifacts.
        # The agent quotes its answer's code.
        errors=r":888[78]\b|\(code: Internal|(executionCache|cache entry|Failed to execute driver"
        r"|failed to [\w -]*\b(tasks?|run|artifacts in bulk)\b[^:]*(?<!containerd task):).*rpc error",
    ),
    "scheduler": Part(
        "the scheduler",
        "place pods on a node",
        "Give the pods a node that fits: the scheduler's message names the taint, selector, volume or gate in the way.",
        "configured limit",
        calls=("control-plane",),
        states=("Unschedulable", "SchedulingGated", "Pending"),
        times=("scheduling", pods.SCHEDULING),
        errors="preempting to accommodate",
    ),
    "workflow-controller": Part(
        "Argo's controller",
        "move runs on",
        "Look for these Workflows in its log. Check that it watches their namespace, and has no other instanceID. "
        "If its log is silent, restart it.",
        calls=("control-plane",),
        states=(runs.NOT_STARTED, runs.NOT_ADVANCED, runs.POSTPONED, runs.POD_NOT_CREATED, "DeadlineExceeded"),
        times=("controller_wait",),
        role="workflow-controller",
        names=r"(argo.*-)?workflow-controller|ds-pipeline-workflow-controller-.+|argo-controller",
        images=r"(.*argo-?)?workflow-?controller.*",
    ),
    "persistence-agent": Part(
        "the persistence agent",
        "report the ends of runs",
        "Check that it watches the runs' namespace and can reach the API server. If its log is silent, restart it.",
        calls=("api-server", "control-plane", "dns"),
        states=(runs.NOT_REPORTED,),
        times=("reporting",),
        role="persistence-agent",
        names=r"(.+-)?ml-pipeline-persistenceagent|ds-pipeline-persistenceagent-.+|kfp-persistence",
        images=r"(kfp-|(odh-ml|ds)-pipelines-)?persistence-?agent.*",
    ),
    "scheduled-workflow-controller": Part(
        "the schedule controller",
        "start one run for each slot",
        "Read why in its log. Check that it watches the schedules' namespace, and can reach the API server. "
        "If its log is silent, restart it.",
        calls=("api-server", "control-plane", "dns"),
        role="schedule-controller",
        names=r"(.+-)?ml-pipeline-scheduledworkflow|ds-pipeline-scheduledworkflow-.+|kfp-schedwf",
        images=r"(kfp-|(odh-ml|ds)-pipelines-)?scheduled-?workflow.*",
    ),
    "step": Part(
        "the pipeline's own code",
        "do its work",
        "Fix the step's code or its inputs.",
        "bug",
        times=("user_code",),
    ),
    "gateway": Part(
        "the gateway in front of KFP",
        "pass calls on",
        "Look at the ingress, the mesh, the login proxy or the port-forward, or point -H at the API server's own port.",
    ),
    "generator": Part(
        "the load generator",
        "send the load",
        "Add workers (--processes N, or --workers in a cluster), or give it a machine with idle CPU.",
        "generator",
    ),
}
# What KFP's and Argo's own containers in a run's pods call: the driver, the launcher, `init` and `wait`.
RUN_POD_CALLS: tuple[Component, ...] = ("metadata-store", "object-store", "api-server", "control-plane", "dns")
OWNER_OF_STATE = {state: name for name, part in PARTS.items() for state in part.states}
OWNER_OF_TIME = {time: name for name, part in PARTS.items() for time in part.times}
OF_ROLE: dict[str, Component] = {part.role or name: name for name, part in PARTS.items()}


def behind(*components: Component) -> list[Component]:
    """These, and all that they call, directly or not. Roots come first."""
    found = set(components)
    for name in reversed(PARTS):
        if name in found:
            found.update(PARTS[name].calls)
    return [name for name in PARTS if name in found]


def doing_job_of(component: Component, installation: Installation) -> Component:
    """Where KFP has no metadata store, the API server has its calls, and so the drivers' time."""
    return "api-server" if component == "metadata-store" and installation.metadata_store is False else component


def title(component: Component) -> str:
    """To begin a sentence."""
    return text.capitalised(PARTS[component].title)
