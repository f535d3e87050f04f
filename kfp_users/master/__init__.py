"""Runs a test from preflight to cleanup, and builds its result.

The phases don't import Locust, so they can be tested in an unpatched process. A real process gets here through
`kfp_users.plugin`, which imports Locust before anything imports `ssl`.
"""
