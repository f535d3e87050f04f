"""From the evidence in a result to its causes. Everything here is a pure function of the result."""
