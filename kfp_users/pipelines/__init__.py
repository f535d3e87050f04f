"""Turns a scenario's pipelines into packages that are ready to upload and run."""
