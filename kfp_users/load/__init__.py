"""Everything that touches Locust: the users, the pacing, master and workers, and the web UI."""

# First, because it patches the standard library, and `ssl` breaks if it was imported before.
import locust  # noqa: F401
