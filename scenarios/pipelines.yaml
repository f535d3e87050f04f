description: Concurrent version uploads to one pipeline, while others are created, read and deleted. Starts no run.
users: 20
duration: 1m
arrivals: poisson
load:
  upload_version: 5/s
  race: {do: upload_version, count: 20, at: 5s}
  list_versions: 1/s
  get_pipeline: 1/s
  create_pipeline: 30/min
  list_pipelines: 30/min
  delete_pipeline: 12/min
expect:
  api: p95 < 2s
  race: failed == 0
