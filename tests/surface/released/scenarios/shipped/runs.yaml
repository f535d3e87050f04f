description: Runs started, browsed, terminated, retried, archived and deleted.
users: 20
duration: 1m
pipelines:
  steps: {source: chain, params: {length: 2, seconds: 1}}
load:
  start_run: {rate: 20/min, pipeline: {noop: 4, steps: 1}}
  terminate_run: 2/min
  retry_run: 2/min
  archive_run: 2/min
  delete_run: 2/min
  create_experiment: 2/min
  archive_experiment: 1/min
  list_runs: 30/min
  get_run: 30/min
  list_experiments: 10/min
  open_runs_page: 4/min
  walk_runs: {rate: 2/min, scope: experiment, page_size: 5}
expect:
  api: p95 < 5s
  run: [failed < 1%, unfinished == 0]
