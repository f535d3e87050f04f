"""Scenario texts that several test modules share."""

SHORT = """\
users: 20
duration: 5m
load:
  create_pipeline: 6/min
  upload_version: 30/min
  start_run: 10/min
  list_metrics: 6/min/user
expect:
  start_run: p95 < 500ms
  run: [p95 < 2m, failed < 1%]
"""

FULL = """\
description: Nightly mix on a populated database
users: 200
spawn_rate: 10
warmup: 1m                   # load that percentiles and expectations leave out; default 0
stages:                      # in place of duration; each is judged on its own
  - {duration: 10m, scale: 1}
  - {duration: 5m, scale: 2, preload: {runs: 1000}}
drain: 10m                   # longest wait for started runs, after arrivals stop
arrivals: poisson            # default: even
seed: 7
namespaces: [team-a, team-b]
users_from: auditor.py
pipelines:
  hello: noop                # built in
  wide: {source: fanout, params: {width: 50, parallelism: 50, seconds: 10}}
  train: ./train.py          # paths are relative to the scenario
preload: {pipelines: 500, versions_per_pipeline: 3, runs: 200, metrics_per_run: 20}
load:
  upload_version: {rate: 30/min, pipeline: train}
  start_run: {rate: 20/min, pipeline: {hello: 9, train: 1}}
  burst: {do: start_run, pipeline: wide, count: 10, at: 5m}
  list_runs: {rate: 2/s, page_size: 100}
  walk_runs: 1/min
  list_metrics: 6/min/user
limits: {active_runs: 300, in_flight: 1000, timeout: 60s}
observe: [pods, apiserver]
expect:
  api: [p99 < 2s, failed < 0.1%, dropped < 1%]
  run.hello: [p95 < 90s, unfinished == 0]
  run.wide: peak_pods >= 45
  pod_startup: p99 < 5s
cleanup: always              # or never
"""

LOAD = "load: {start_run: 1/s}\n"

AUDITOR = """\
from kfp_users import KfpUser, operation

raise SystemExit("reading a scenario must not run this file")

class Auditor(KfpUser):
    @operation
    def list_failed(self, page_size=20): ...

    def helper(self): ...
"""
