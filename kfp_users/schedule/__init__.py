"""When each call is due. Pure: the callers bring the time."""
