description: Short-lived schedules. Does each slot make exactly one run?
users: 5
duration: 30s
load:
  # KFP's controller doesn't meet intervals under about 10 s.
  create_recurring_run: {rate: 10/min, interval: 15s, slots: 2}
  list_recurring_runs: 30/min
expect:
  api: p95 < 2s
  run: [failed < 1%, unfinished == 0]
