"""One module for each component. Its `RULES` each take a case, and yield the causes that the evidence shows."""
