description: Searches for the highest rate of new runs that KFP sustains, and says what limits it.
find: capacity
users: 10
# The search's time budget.
duration: 18m
observe: [apiserver]
# The search begins at this rate, or lower if the installation's limits allow less.
load:
  start_run: 15/min
search: {max_scale: 80, max_runs: 5000}
# Other people's runs need room too. Raise it on a cluster of your own.
limits: {active_runs: 200}
expect:
  start_run: p95 < 1s
  run: [failed < 1%, unfinished == 0]
