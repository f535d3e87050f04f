"""report.html: one file that works offline."""

from html import escape
from pathlib import Path

from kfp_users.results.model import Result
from kfp_users.results.store import write_atomically

REPORT_FILE = "report.html"


def write_report(result: Result, folder: Path | str) -> Path:
    """Write report.html into the folder. Raises OSError."""
    path = Path(folder) / REPORT_FILE
    where = "simulated" if result.simulated else result.server.url
    line = escape(f"{result.scenario.name} ({where}): {result.verdict}")
    write_atomically(path, f"<!doctype html><meta charset=utf-8><title>{line}</title><h1>{line}</h1>".encode())
    return path
