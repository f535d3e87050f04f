"""What a test creates before its load, and removes after it."""
