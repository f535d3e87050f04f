description: Ten seconds of light load. Does it work at all?
users: 5
duration: 10s
load:
  create_pipeline: 12/min
  upload_version: 30/min
  start_run: 18/min
  list_runs: 1/s
  list_metrics: 30/min
expect:
  api: [p50 < 2s, failed == 0]
  run: [failed == 0, unfinished == 0]
