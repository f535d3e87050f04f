description: People at KFP's UI, who open the Runs page, a run's page and the Compare page.
users: 20
duration: 2m
arrivals: poisson
load:
  open_runs_page: {rate: 1/min/user, in_flight: 10}
  open_run_page: 3/min/user
  compare_runs_page: 1/4m/user
expect:
  open_runs_page: p95 < 2s
  open_run_page: p95 < 2s
  compare_runs_page: p50 < 3s
