"""The one request that keeps a whole page up to date."""

from dataclasses import fields
from typing import Any

from jupyter_server.auth.decorator import authorized
from tornado.web import authenticated

from ..config import load_settings
from ..errors import OptionError
from ..jobs.reports.watching import Look, View
from ..views.wording import advice_text
from .base import Handler, checked_id

MAX_JOBS, MAX_VIEWS = 1000, 20
_NUMBERS = [field.name for field in fields(View) if field.name != "id"]


def _list(body: dict[str, Any], name: str, kind: type, most: int) -> list[Any]:
    items = body.get(name, [])
    if not (
        isinstance(items, list) and len(items) <= most and all(isinstance(i, kind) for i in items)
    ):
        what = "ids" if kind is str else "objects"
        raise OptionError(f"{name} must be a list of at most {most:,} {what}.")
    return items


def _view(given: dict[str, Any]) -> View:
    numbers = {name: given[name] for name in _NUMBERS if given.get(name) is not None}
    for name, value in numbers.items():
        if type(value) is not int or not 0 <= value < 2**53:
            raise OptionError(f"A view's {name} must be a whole number of 0 or more.")
    return View(checked_id(str(given.get("id", ""))), **numbers)


def _parsed(body: dict[str, Any]) -> tuple[list[str], list[View], str | None]:
    after = body.get("after")
    if not isinstance(after, str | None):
        raise OptionError("after must be the `newest` of an earlier answer.")
    ids = list(map(checked_id, _list(body, "jobs", str, MAX_JOBS)))
    return ids, list(map(_view, _list(body, "views", dict, MAX_VIEWS))), after


class Status(Handler):
    """It changes nothing. It is a POST because a page's ids do not fit in an address."""

    @authenticated
    @authorized(action="read")
    async def post(self) -> None:
        await self.answer(self._gather)

    def _gather(self) -> dict[str, Any]:
        ids, views, after = _parsed(self.json_object())
        settings = load_settings()
        look = Look(settings, self.root)
        # States before outputs: once a job is seen to have ended, its output is whole.
        jobs = look.jobs([*ids, *(view.id for view in views)], after)
        cards = [look.view(view) for view in views]
        return {
            **jobs,
            "views": [{**card, "advice": advice_text(card.get("advice"))} for card in cards],
            "session": self.session.summary(settings),
        }
