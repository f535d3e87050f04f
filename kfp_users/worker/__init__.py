"""Sends the load: each call at its due time, measured and reported to the master."""

# First, because it patches the standard library, and `ssl` breaks if it was imported before.
import locust  # noqa: F401
