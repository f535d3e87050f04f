"""Measures the whole product against canned replies on loopback. Run `python -m benchmarks`."""
