description: Steps the rate of new runs up until something gives way, and says what did.
find: capacity
users: 10
observe: [apiserver]
stages:
  - {duration: 30s, scale: 1}
  - {duration: 30s, scale: 2}
  - {duration: 30s, scale: 3}
  - {duration: 30s, scale: 4}
  - {duration: 30s, scale: 6}
  - {duration: 30s, scale: 10}
  - {duration: 30s, scale: 16}
  - {duration: 30s, scale: 24}
  - {duration: 30s, scale: 40}
load:
  start_run: 30/min
# Other people's runs need room too. Raise it on a cluster of your own.
limits: {active_runs: 200}
expect:
  start_run: p95 < 1s
  run: [failed < 1%, unfinished == 0]
