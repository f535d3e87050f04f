"""The values of `find`: the modules of `kfp_users.questions`, listed without importing them."""

from pathlib import Path
from pkgutil import iter_modules

_FOLDER = Path(__file__).parents[1] / "questions"

QUESTIONS = tuple(module.name.replace("_", "-") for module in iter_modules([str(_FOLDER)]))
