"""A simulated KFP API server: a demo target and a test double, never evidence about KFP."""
