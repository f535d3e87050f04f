"""Locust's own options that name a file to write."""

# Each flag, with its attribute in the parsed options.
OUTPUT_OPTIONS = {"--csv": "csv_prefix", "--html": "html_file", "--json-file": "json_file", "--logfile": "logfile"}
