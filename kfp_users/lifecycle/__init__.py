"""A test's dealings with the server that are not load: set-up, following runs, checks and cleanup."""
