"""Our pages as templates in the hub's own Jinja environment, so that they can extend its pages."""

from functools import cache
from typing import Any

from jupyter_gpu_lab.spawner import compat
from jupyter_gpu_lab.spawner.options.form import PAGES

OURS = {path.name: path.read_text("utf-8") for path in PAGES.glob("*.html")}


def our_template(handler: Any, name: str) -> Any:
    return _compiled(compat.page_templates(handler), name)


@cache
def _compiled(environment: Any, name: str) -> Any:
    return environment.from_string(OURS[name])
