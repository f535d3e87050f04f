"""Messages that sharpen the advice for a component that is already known to be the root. The first match counts."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from kfp_users.diagnose.descend import NOT_ALLOWED
from kfp_users.diagnose.run_owner import OWN_PROXY
from kfp_users.results.model import Component, Kind


class Hint(NamedTuple):
    # None stands for any. In `what` and `advice`, {0} is its name and {1} the pattern's first group.
    component: Component | None
    pattern: str
    kind: Kind
    what: str
    advice: str


_LIMIT: Kind = "configured limit"
_OWN_LIMIT = r"^(memory|cpu), limit (\S+)$"
# fmt: off
HINTS = [
    Hint("generator", r"(limits\.\w+)=(\d+)", "generator", "The scenario's own {1} was reached",
         "If the cluster can bear more, raise {1} (now {2}) in the scenario."),
    Hint("generator", "^drain, (.+)", "generator", "The test gave its runs only {1}",
         "Even a run that does nothing takes about 30 s. Give them more time with `drain`."),
    Hint("generator", "", "generator", "The load generator could not keep up", ""),
    Hint("gateway", "^http 429", _LIMIT, "A rate limit in front of KFP answered HTTP 429",
         "Raise the rate limit of the ingress or mesh, or point -H at the API server's own port."),
    Hint("gateway", "^connection re|connection to KFP was lost", "unavailable",
         "The local address stopped taking connections, as it does when a port-forward ends",
         "Check that the API server is up, start the port-forward again and repeat the test. "
         "`kfp-load cluster run` needs no port-forward."),
    Hint("gateway", "^http 41[34]|^http 431", _LIMIT, "A proxy in front of KFP refused requests as too large",
         "Raise the limit on a request's size in the ingress or the proxy, or point -H at the API server's own port."),
    Hint("gateway", "^auth: HTTP 403", _LIMIT, "A policy in front of KFP refused the test's calls",
         "Let the mesh's AuthorizationPolicy, or the proxy, admit the test's account and namespace."),
    Hint("gateway", "^(redirect|login|auth)|login was refused", "unavailable",
         "The login in front of KFP did not accept kfp-load's credentials",
         "Use credentials that outlast the test, or that can be renewed: a token file, or a Dex password."),
    Hint("metadata-store", "^steps$", "resources", "The metadata store was slow to answer",
         "Give it and its database a node with idle CPU. More replicas help only where both have CPU to spare."),
    Hint("api-server", "^steps$", "resources", "The API server was slow to answer",
         "Give it and its database a node with idle CPU. Runs with fewer steps cost both less for each step."),
    Hint("step", r"^memory(?:, limit (\S+))?$", "resources", "{0} needed too much memory",
         "Raise its memory limit (now {1}) with set_memory_limit(), or make it use less."),
    Hint(None, OWN_PROXY, "unavailable", "{0} sent a call inside the cluster through a proxy",
         "Add the cluster's addresses and its .svc names to NO_PROXY, beside HTTP_PROXY and HTTPS_PROXY."),
    Hint("step", "^(StartError|Create|RunContainer|FailedMount|Unschedulable)", "bug", "{0} could not be started",
         "Fix its command, or create the Secret, ConfigMap or volume, as the message says."),
    Hint("step", "^(Running|user_code)", "resources", "The steps' own code took long",
         "See in its log whether it works or waits. Speed it up, or allow runs more time in `expect` and `drain`."),
    Hint("step", "exec format error", "bug", "{0} has an image for another architecture",
         "Build the image for the nodes' architecture."),
    Hint("step", r"exit code (\d+)$", "bug", "{0} ended with exit code {1}", ""),
    Hint("image", "^(Pulling|image.pull)", "resources", "Pods waited for their images to be pulled",
         "Put the image on the nodes beforehand, use a nearer registry, or use a smaller image."),
    Hint("image", r"\bexec: |exec format|^(StartError|(Create|Run)ContainerError)|code 12[67]$", "bug",
         "{0} lacks what KFP runs in it",
         "Correct the image that the message names. The scenario's `image` needs sh, date and sleep."),
    Hint("image", r"short[- ]name", _LIMIT, "{0} names no registry, which the nodes' container runtime requires",
         "Write the image with its registry's host. The scenario's `image` sets that of the built-in steps."),
    Hint("image", "", "unavailable", "{0} can't be pulled", ""),
    Hint("scheduler", "Insufficient|Too many pods", "resources", "No node had room for the pods",
         "Add nodes with what the message says is missing, or lower the requests: the steps', other pods', or the "
         "default that a LimitRange gives to each container."),
    Hint("scheduler", "preempting", "resources", "The scheduler removed pods to make room for others",
         "Add nodes, or give the runs' pods a PriorityClass as high as those others have."),
    Hint("scheduler", "^Pending", "unavailable", "No scheduler looked at the pods",
         "Check that kube-scheduler runs and holds its lease, and that the pods' schedulerName asks for no other."),
    Hint("node", r"[Nn]etwork|\b(?i:cni)\b", "resources", "A node could not set up the network of pods",
         "Look at the node's network plugin, and at how many pod addresses it has left."),
    Hint("node", "FailedCreatePodSandBox", "unavailable", "A node's container runtime could not set pods up",
         "Mend what its message names, on the node or in the pod."),
    Hint("node", "^(ContainerCreating|PodInitializing)", "resources",
         "A node was slow to set pods up, before any container started",
         "Look at its network plugin, its container runtime and the pods' volumes."),
    Hint("node", "^Pending", "unavailable", "A node did not take up the pods that were placed on it",
         "Look at its kubelet and its container runtime, and restart what hangs."),
    Hint("node", "Eviction API|Taint manager", "unavailable", "A drain or a taint removed pods from a node",
         "Let runs end before a node is drained or scaled down, or give their steps retries."),
    Hint("node", "exceed(s|ed) (its|the) .*limit", _LIMIT, "Pods were evicted for passing their own limit on storage",
         "Raise that limit, which a LimitRange may have set, or have the step write to a volume."),
    Hint("node", "Evicted|node was low on", "resources", "A node evicted pods", ""),
    Hint("admission", "violates PodSecurity|security context constraint|breaks non-root", _LIMIT,
         "The namespace's pod security rules refused pods",
         "Give the pods the security context that the message asks for, or relax the namespace's policy."),
    Hint("admission", "runAsNonRoot", _LIMIT, "A rule against running as root refused a container",
         "Use an image with a numeric USER other than 0. For the built-in pipelines, the scenario's `image` sets it."),
    Hint("admission", r'failed calling webhook \\*"([^"\\]+).*x509', "unavailable",
         "Kubernetes doesn't accept the certificate of the webhook {1}",
         "Renew that certificate, or correct the webhook's caBundle."),
    Hint("admission", r'failed calling webhook \\*"([^"\\]+)', "unavailable", "The webhook {1} did not answer",
         "Bring its service back, or exempt the runs' namespace from it."),
    Hint("admission", "admission webhook|AdmissionPolicy", _LIMIT, "A webhook or a policy refused objects", ""),
    Hint("admission", r'service ?account \\*"([^"\\]+)\\*" not found', _LIMIT, "The service account {1} doesn't exist",
         "Create it in the runs' namespace, or have the runs use another."),
    Hint("admission", _OWN_LIMIT, _LIMIT, "A {1} limit of {2}, which was added to the pods, is too low",
         "Raise it in the namespace's LimitRange, or in Argo's defaults for containers."),
    Hint("workflow-controller", "^CreateContainerConfigError", "bug", "Argo's own containers can't be created",
         "Correct what the message names, such as their user, under `executor` in Argo's ConfigMap."),
    Hint("workflow-controller", _OWN_LIMIT, _LIMIT, "The {1} limit of {2} that Argo gives to containers is too low",
         "Raise it under `executor` or `mainContainer` in Argo's ConfigMap, or in its workflowDefaults."),
    Hint("api-server", _OWN_LIMIT, _LIMIT, "The {1} limit of {2} for KFP's driver or launcher is too low",
         "Raise it where it was set: in the API server's variables, or by a podSpecPatch in Argo's workflowDefaults."),
    Hint("step", r"^cpu, limit (\S+)$", _LIMIT, "{0} has a CPU limit of only {1}", "Raise it with set_cpu_limit()."),
    Hint(None, "^denied$", _LIMIT, "The pods' security context keeps KFP's containers from their files or their token",
         "Look for what sets it, such as a webhook or Argo's workflowDefaults, and exempt the runs' pods."),
    Hint("admission", r"(maximum|minimum) \w+ usage per", _LIMIT, "A limit doesn't fit the pods",
         "Change the namespace's LimitRange, or the defaults that KFP and Argo give to containers."),
    Hint("quota", "status unknown for", _LIMIT, "Kubernetes has not worked out how much of a ResourceQuota is used",
         "Look at kube-controller-manager, which does that, and at API services that are unavailable."),
    Hint("control-plane", "database space exceeded", "resources", "Kubernetes' etcd is full",
         "Delete ended Workflows, compact and defragment etcd, and disarm its alarm. Or raise --quota-backend-bytes."),
    Hint("control-plane", "too large|larger than max", _LIMIT, "A Workflow is larger than etcd allows",
         "Make the pipeline or its parameters smaller, or let Argo offload its nodes (nodeStatusOffLoad)."),
    Hint("control-plane", "too many requests", "resources", "Kubernetes' API server is shedding load",
         "Give the control plane more capacity, or KFP's accounts a larger share in its API Priority and Fairness."),
    Hint("control-plane", "could not find the requested", "unavailable", "Kubernetes doesn't serve a resource of KFP's",
         "Install the CustomResourceDefinition of the resource that the message names."),
    Hint("database", r"read.only|Error (1290|1792|1836)\b", "unavailable", "The database was read-only",
         "Point KFP at the primary server, or end its failover or maintenance. SELECT @@read_only shows the state."),
    Hint("database", r"Access denied|command denied|Error (3118|1820|1862)\b", _LIMIT,
         "The database refused KFP's account",
         "Make the account, its password and its grants agree with KFP's Secret."),
    Hint("database", r"Lock wait timeout|Deadlock found", "resources", "Statements waited for locks in the database",
         "Run SHOW ENGINE INNODB STATUS in MySQL meanwhile, to see which statement holds the lock."),
    Hint("database", "invalid connection|bad connection", "unavailable", "Connections to the database were cut",
         "If MySQL did not restart or end them itself, look at what is in between: a mesh's TLS, a proxy's limits."),
    Hint("object-store", "[Ss]ignature|Access ?(Key|Denied)|minio-artifact", _LIMIT,
         "The object store refused KFP's key, or there is none",
         "Check the key's Secret in the runs' namespace, by default mlpipeline-minio-artifact, and what it may do."),
    Hint("object-store", "NoSuchBucket|bucket does not exist", "unavailable", "The object store lacks KFP's bucket",
         "Create the bucket, or correct its name in KFP's and Argo's ConfigMaps."),
    Hint("object-store", "reduce your request rate|SlowDown", _LIMIT, "The object store limited the rate of requests",
         "Raise that limit, spread the keys over more prefixes, or turn off Argo's archiveLogs."),
    Hint("api-server", "Cannot find reported workflow", "bug", "The API server took Workflows for orphans",
         "Raise WORKFLOW_GC_GRACE_PERIOD_SECONDS, and look for a slow database, or a second KFP on this namespace."),
    Hint("api-server", r"Error \d{4} \(42S", "bug", "The API server's statements don't fit the database's schema",
         "Undo the change to the schema, or restart the API server, which adds the tables and columns that it needs."),
    Hint("workflow-controller", r"Waiting for \S+ lock", _LIMIT, "Runs share an Argo semaphore or mutex",
         "Raise or remove the lock that the message names."),
    Hint("workflow-controller", "specified deadline|exceeded its deadline|Max duration limit", _LIMIT,
         "A deadline passed", "Raise or remove activeDeadlineSeconds, in the pipeline or in Argo's workflowDefaults."),
    Hint("workflow-controller", "^fan-out", _LIMIT, "Argo created too few pods, or created them too slowly",
         "Look at `parallelism` in the Workflow, and at Argo's --qps and resourceRateLimit. Longer tasks help too."),
    Hint(None, "RBAC: access denied", _LIMIT, "{0} is behind a mesh's policy that refuses its caller",
         "Let the AuthorizationPolicy admit that caller. No Role of Kubernetes is involved."),
    Hint(None, NOT_ALLOWED, _LIMIT, "Kubernetes doesn't let {1} {2} {3}",
         "Give that account's role the right that the message names."),
    Hint(None, "[Ww]orkflow.*: Unauthorized$", "unavailable", "{0} has a token that Kubernetes no longer accepts",
         "Restart it, so that its pod gets a new one. Its service account may have been made anew."),
    Hint(None, r"[Nn]o (more )?(free )?space|[Dd]isk (is )?full|' is full|free disk|[Nn]o (free|writable) volumes",
         "resources", "{0} ran out of space", "Enlarge its volume, or delete from it what isn't needed."),
    Hint(None, "x509: |tls: |HTTP response to HTTPS", "unavailable", "{0} and its caller disagree about TLS",
         "Make its caller use TLS only if it does, and trust its certificate's authority."),
    Hint(None, r"dial tcp [\d.:[\]a-f]+: (i/o timeout|connect: (no route|network is|connection refused))",
         "unavailable", "{0} can't be reached from its callers' pods",
         "If it is up at that address, look for a NetworkPolicy, a firewall or a route in the way."),
    Hint(None, "code = Unimplemented", "bug", "{0} doesn't know a call that KFP makes",
         "Give it the version that belongs to this KFP, and check that its Service leads to nothing else."),
    Hint(None, "message larger than max", _LIMIT, "{0} refused a gRPC message as too large",
         "Send less in one call, such as fewer or smaller metrics, or raise its limit on a message's size."),
    Hint(None, r"lookup (\S+)[^,]*: no such host", "unavailable", "The name {1} doesn't exist",
         "Create the Service of that name, or correct the name in KFP's settings."),
    Hint("admission", "^(Running|Error|PodInitializing)", "bug", "A container that was added to the pods holds them up",
         "Exempt the runs' pods from the webhook that adds it, such as Istio's injector."),
    Hint("api-server", "^(http 400|auth): ", _LIMIT, "The API server refused the test's calls",
         "Change the calls, the test's account or the server's settings, as the message says."),
    Hint(None, r'^(?:MountVolume.* )?(secret|configmap) "[^"]+" not found', "bug",
         "Something adds a {1} to the pods that doesn't exist",
         "Create it in the runs' namespace, or take it out of the webhook or Argo's workflowDefaults."),
    Hint("step", r"less than or equal to (\w+) limit", "bug", "{0} requests more {1} than its limit",
         "Give it a limit that fits its request. Without one, it gets the default of the namespace's LimitRange."),
    Hint("step", "^instructions", "bug", "{0} can't be carried out as it is defined",
         "Fix what the message names in the pipeline, such as a command, an input, an output or a field of its pod."),
    Hint("api-server", "^instructions", "bug", "KFP's driver or launcher can't work with its settings",
         "Correct what the message names, in the API server's variables or the ConfigMap kfp-launcher. "
         "Their images must have the API server's version."),
    Hint("workflow-controller", "^instructions", "bug", "Argo can't carry the runs out with its settings",
         "Correct what the message names, in Argo's ConfigMap."),
]
# fmt: on


def hint_for(component: Component, name: str, words: Sequence[str]) -> Hint | None:
    """With its texts filled in. An empty `advice` leaves the component's usual one."""
    for hint in HINTS:
        matches = (
            (re.search(hint.pattern, line) for line in words or [""]) if hint.component in (component, None) else ()
        )
        if match := next(filter(None, matches), None):
            fields = [name, *(group or "unknown" for group in match.groups())]
            return hint._replace(what=hint.what.format(*fields), advice=hint.advice.format(*fields))
    return None
