"""KfpUser, the built-in operations, and finding the user classes of a test."""

# First, because it patches the standard library, and `ssl` breaks if it was imported before.
import locust  # noqa: F401
