"""What a test measured: the figures, the verdict on them, and their files."""
