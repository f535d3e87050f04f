"""The scenario language: what a test does and what it expects."""
