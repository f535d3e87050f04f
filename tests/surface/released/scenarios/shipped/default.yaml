description: A day's mix of uploads, runs and metrics. API traffic grows with the users; runs don't.
users: 10
load:
  create_pipeline: 0.5/min/user
  upload_version: 2/min/user
  # A total, so that -u 200 can't flood a cluster with pods.
  start_run: 10/min
  list_metrics: 6/min/user
expect:
  api: p95 < 2s
  run: [failed < 1%, unfinished == 0]
