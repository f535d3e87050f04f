"""Attaches kfp-load to Locust: options, hooks, the web UI, and every patch of Locust."""

# First, because it patches the standard library, and `ssl` breaks if it was imported before.
import locust  # noqa: F401
