"""Follows every run to its end, and checks the server's answers."""
