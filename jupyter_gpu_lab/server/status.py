"""The one request that keeps a whole page up to date."""

from typing import Any

from jupyter_server.auth.decorator import authorized
from tornado.web import authenticated

from ..config import load_settings
from ..jobs.reports.watching import Look
from ..views.wording import advice_text
from .base import Handler
from .bodies import StatusRequest


class Status(Handler):
    """It changes nothing. It is a POST because a page's ids do not fit in an address."""

    @authenticated
    @authorized(action="read")
    async def post(self) -> None:
        await self.answer(self._gather)

    def _gather(self) -> dict[str, Any]:
        request = self.body(StatusRequest)
        views = request.wanted_views()
        settings = load_settings()
        look = Look(settings, self.root)
        # States before outputs: once a job is seen to have ended, its output is whole.
        jobs = look.jobs([*request.jobs, *(view.id for view in views)], request.after)
        cards = [look.view(view) for view in views]
        return {
            **jobs,
            "views": [{**card, "advice": advice_text(card.get("advice"))} for card in cards],
            "session": self.session.summary(settings),
        }
