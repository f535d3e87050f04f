"""Whether a candidate is slower than a baseline. docs/compare.md gives the method."""
