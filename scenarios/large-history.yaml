description: Copies runs in the database up to 100,000, and says at which size the Runs page gets too slow.
find: history
users: 2
stages:
  - {duration: 20s, preload: {runs: 1000, copy: true}}
  - {duration: 20s, preload: {runs: 3000}}
  - {duration: 20s, preload: {runs: 10000}}
  - {duration: 30s, preload: {runs: 30000}}
  - {duration: 40s, preload: {runs: 100000}}
load:
  open_runs_page: {rate: 12/min, in_flight: 1}
  list_by_experiment: {do: list_runs, rate: 30/min, scope: experiment}
limits:
  timeout: 3m
expect:
  open_runs_page: p50 < 2s
  list_by_experiment: p50 < 2s
