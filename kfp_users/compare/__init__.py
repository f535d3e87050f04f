"""Whether a candidate is slower than a baseline. docs/methods.md gives the method."""
