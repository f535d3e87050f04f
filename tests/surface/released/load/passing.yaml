users: 1
load:
  start_run: {count: 1}
