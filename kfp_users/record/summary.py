"""What `kfp-load record` prints when it is done."""

import shlex
import textwrap
from collections.abc import Iterator

from kfp_users import text
from kfp_users.record import sentences
from kfp_users.record.mix import Mix
from kfp_users.record.recording import Recording

_WIDTH, _LABEL = 100, 12


def summary_lines(recording: Recording, mix: Mix, file: str) -> Iterator[str]:
    yield f"The load in {recording.title}, {recording.window}:"
    yield _row("Runs", sentences.runs(recording))
    yield _row("Arrivals", sentences.arrivals(recording))
    if recording.runs_by_namespace:
        yield _row("Namespaces", sentences.namespaces(recording))
    for name, substitute in mix.substitutes.items():
        yield _row(name, sentences.shape(substitute))
    yield _row("Uploads", sentences.uploads(recording))
    yield _row("Reads", f"{text.rate(sum(mix.reads.rates.values()))}. {sentences.reads(recording, mix)}")
    yield _row("History", sentences.history(recording))
    for note in filter(None, (sentences.shortening(mix), *recording.gaps)):
        yield _row("Note", note)
    if recording.stopped:
        yield _row("Stopped", f"To spare the server: {recording.stopped}.")
    namespace = " --namespace NAME" if recording.runs_by_namespace else ""
    yield ""
    yield f"Wrote {text.one_line(file)}. To see what the limits allow, without any load:"
    yield f"  kfp-load plan {shlex.quote(file)} -H URL{namespace}"
    yield "To find the headroom, preferably on a staging server:"
    yield f"  kfp-load run {shlex.quote(file)} -H URL{namespace} --set find=capacity -t {mix.search_minutes}m"
    yield "To give that server the same history first, set KFP_DB_URL and add:"
    yield f"  --set {shlex.quote(f'preload={sentences.preload(recording)}')} --allow-database-writes"


def _row(label: str, words: str) -> str:
    first, rest = f"  {label:<{_LABEL}}", " " * (_LABEL + 2)
    return textwrap.fill(words, _WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)
