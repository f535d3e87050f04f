description: How long do the runs' pods take to start, and where does the time go?
find: pod-startup
users: 1
duration: 2m

# To give each pod a device, add `resources: {nvidia.com/gpu: 1}` here, and name its plugin:
#   wait_for: [daemonset/kube-system/nvidia-device-plugin-daemonset]
pipelines:
  step: {source: sleep, params: {seconds: 5}}

# 40 runs. In v2 each has two driver pods beside its step, which makes the 100 samples that a p99 needs.
load:
  start_run: {rate: 20/min, pipeline: step}

limits: {active_runs: 40}

observe: [pods]

expect:
  pod_startup: p99 < 5s
