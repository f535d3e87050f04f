description: How wide does a ParallelFor really run, and what holds it back?
find: parallelism
users: 1

# One width at three task lengths: a cap gives the same peak for each, a slow start rate a growing one.
# To test your own width, change all three. `limited` shows whether a loop's own limit is applied.
pipelines:
  short: {source: fanout, params: {width: 20, seconds: 10}}
  medium: {source: fanout, params: {width: 20, seconds: 20}}
  long: {source: fanout, params: {width: 20, seconds: 40}}
  limited: {source: fanout, params: {width: 4, parallelism: 2, seconds: 10}}

load:
  short: {do: start_run, pipeline: short, count: 1}
  medium: {do: start_run, pipeline: medium, count: 1}
  long: {do: start_run, pipeline: long, count: 1}
  limited: {do: start_run, pipeline: limited, count: 1}

# One at a time, so that they don't compete for the cluster.
limits: {active_runs: 1, when_full: wait}
drain: 20m

observe: [pods]

expect:
  run.long: peak_pods >= 18
  run.limited: peak_pods <= 2
