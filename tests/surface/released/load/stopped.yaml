users: 1
duration: 5m
drain: 1s
pipelines:
  sleep: {params: {seconds: 600}}
load:
  start_run: {rate: 2/s, pipeline: sleep}
limits: {active_runs: 1}
