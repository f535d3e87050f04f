description: The calls that each step's driver and launcher make to KFP's store, without their pods.
duration: 1m
observe: [apiserver]
load:
  run_step: {rate: 4/s, artifacts: 1, metadata: 10kB}
# The limits of KFP's own test plan for its task and artifact API.
expect:
  run_step: failed == 0
  run_step.cache_lookup: mean < 50ms
  run_step.create_task: mean < 100ms
  run_step.update_task: mean < 100ms
  run_step.create_artifact: mean < 50ms
