# Every operation, with its defaults.
load:
  create_pipeline: 1/min
  upload_version: 1/min
  get_pipeline: 1/min
  list_pipelines: 1/min
  list_versions: 1/min
  delete_pipeline: 1/min
  create_experiment: 1/min
  start_run: 1/min
  terminate_run: 1/min
  retry_run: 1/min
  archive_run: 1/min
  delete_run: 1/min
  archive_experiment: 1/min
  create_recurring_run: 1/min
  list_recurring_runs: 1/min
  list_runs: 1/min
  get_run: 1/min
  list_experiments: 1/min
  walk_runs: 1/min
  open_runs_page: 1/min
  list_metrics: 1/min
  report_metrics: 1/min
