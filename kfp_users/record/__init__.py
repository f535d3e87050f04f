"""Describes a site's own load as a scenario, by reading only. Start reading at `survey.py`."""
