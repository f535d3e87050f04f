"""What tune might change in an installation. It changes nothing."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from kfp_users import text
from kfp_users.installation.changes import Patch, change
from kfp_users.report.terminal import table
from kfp_users.results.installation import Installation
from kfp_users.tune.bounds import bounds_of, present_values
from kfp_users.tune.decisions import Idea
from kfp_users.tune.planning import described, patch_for


def preview(installation: Installation, ideas: Sequence[Idea]) -> Iterator[RenderableType]:
    for idea in ideas:
        patch = patch_for(idea, installation, None, may_index=False)
        if isinstance(patch, Patch):
            objects = ", ".join(dict.fromkeys(each.object for each in patch.edits))
            yield Text(text.one_line(f"It would change {described(patch.changes)}, in {objects}.", 1000))
        else:
            yield Text(text.one_line(patch or f"{', '.join(idea.values)} has that value already.", 1000))
    rows = [
        (setting, value or text.NOT_AVAILABLE, bounds.lowest, bounds.highest)
        for setting, value in present_values(installation)
        if (bounds := bounds_of(setting)) and change(installation, {setting: bounds.highest}).patch
    ]
    if rows and not ideas:
        yield table(("it might change", "now", "lowest", "highest"), rows)
        yield Text("With KFP_DB_URL, also the database's max_connections and buffer pool, and it might add an index.")
