"""Why runs fail or wait, and where their time goes."""
