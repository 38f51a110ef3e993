"""The API's routes."""

from jupyter_server.auth.decorator import authorized
from tornado.web import authenticated

from ..config import load_settings
from ..jobs.deleting import delete_job
from ..jobs.interrupting import interrupt
from ..jobs.releasing import release
from ..jobs.reports import boards, summary
from ..jobs.reports.advice import metrics
from ..jobs.reports.cluster import choices, overview
from ..jobs.reports.origins import record_origin, recorded_origin, rename_origin
from ..jobs.reports.outputs import output_piece
from ..jobs.reports.records import Summary
from ..jobs.reports.timeline import timeline
from ..jobs.rerunning import rerun_job
from ..store.home import Home
from ..views.card import RecentOutputs, current_card
from ..views.gpus import with_notes
from ..views.saved import saved_outputs
from .base import Handler, job_at
from .bodies import RerunRequest
from .status import Status

MAX_PAGE = 500


class Jobs(Handler):
    @authenticated
    @authorized
    async def get(self) -> None:
        offset, limit = self.number("offset", 0), self.number("limit", 50, 1, MAX_PAGE)
        state, search = (self.get_query_argument(name, "") for name in ("state", "search"))
        await self.answer(lambda: summary.page(load_settings(), offset, limit, state, search))


class OneJob(Handler):
    @authenticated
    @authorized
    async def get(self, job: str) -> None:
        await self.answer(lambda: summary.detail(job_at(job)))

    @authenticated
    @authorized
    async def delete(self, job: str) -> None:
        await self.answer(lambda: delete_job(job_at(job)), 204)


class Output(Handler):
    @authenticated
    @authorized
    async def get(self, job: str) -> None:
        place = [self.number(name, 0) for name in ("rank", "attempt", "offset")]
        await self.answer(lambda: output_piece(job_at(job), *place))


class Metrics(Handler):
    @authenticated
    @authorized
    async def get(self, job: str) -> None:
        with_history = bool(self.number("history", 1, most=1))
        await self.answer(lambda: with_notes(metrics(job_at(job), with_history)))


class Cancel(Handler):
    @authenticated
    @authorized
    async def post(self, job: str) -> None:
        def cancel() -> Summary:
            found = job_at(job)
            found.cancel()
            return summary.summary(found)

        await self.answer(cancel)


class Interrupt(Handler):
    @authenticated
    @authorized
    async def post(self, job: str) -> None:
        def ask() -> Summary:
            found = job_at(job)
            interrupt(found)
            return summary.summary(found)

        await self.answer(ask)


class Release(Handler):
    @authenticated
    @authorized
    async def post(self, job: str) -> None:
        def give_back() -> dict[str, object]:
            found = job_at(job)
            remarks: list[str] = []
            release(found, remarks.append)
            return {**summary.summary(found), "remarks": remarks}

        await self.answer(give_back)


class Rerun(Handler):
    @authenticated
    @authorized(action="execute")
    async def post(self, job: str) -> None:
        failed = bool(self.number("failed", 0, most=1))

        def rerun() -> dict[str, object]:
            old = job_at(job)
            remarks: list[str] = []
            new = rerun_job(old, failed, self.body(RerunRequest).changes(), remarks.append)
            record_origin(new, recorded_origin(old))
            return {**summary.summary(new), "remarks": remarks}

        await self.answer(rerun, 201)


class Card(Handler):
    @authenticated
    @authorized
    async def get(self, job: str) -> None:
        with_output = bool(self.number("output", 1, most=1))
        await self.answer(lambda: current_card(job_at(job), with_output))


class Saved(Handler):
    @authenticated
    @authorized
    async def get(self, job: str) -> None:
        await self.answer(lambda: {"outputs": saved_outputs(job_at(job), RecentOutputs())})


class Origin(Handler):
    @authenticated
    @authorized
    async def post(self, job: str) -> None:
        def rename() -> None:
            rename_origin(self.root, job_at(job), self.json_object().get("notebook"))

        await self.answer(rename, 204)


class ShowBoard(Handler):
    @authenticated
    @authorized
    async def post(self, job: str) -> None:
        def link() -> dict[str, str]:
            runs = [boards.show_job(job_at(job))]
            return {"url": self.base_url + boards.address_of(Home(load_settings().home_path), runs)}

        await self.answer(link)


class Gpus(Handler):
    @authenticated
    @authorized
    async def get(self) -> None:
        with_history = bool(self.number("history", 1, most=1))
        await self.answer(lambda: with_notes(self.session.read(with_history)))


class Cluster(Handler):
    @authenticated
    @authorized
    async def get(self) -> None:
        await self.answer(lambda: overview(load_settings()))


class Choices(Handler):
    @authenticated
    @authorized
    async def get(self) -> None:
        await self.answer(lambda: choices(load_settings()))


class Timeline(Handler):
    @authenticated
    @authorized
    async def get(self) -> None:
        span = self.get_query_argument("span", "day")
        await self.answer(lambda: timeline(load_settings(), span))


ROUTES: list[tuple[str, type[Handler]]] = [
    ("jobs/?", Jobs),
    ("jobs/(.+)/output", Output),
    ("jobs/(.+)/metrics", Metrics),
    ("jobs/(.+)/cancel", Cancel),
    ("jobs/(.+)/interrupt", Interrupt),
    ("jobs/(.+)/release", Release),
    ("jobs/(.+)/rerun", Rerun),
    ("jobs/(.+)/board", ShowBoard),
    ("jobs/(.+)/card", Card),
    ("jobs/(.+)/saved", Saved),
    ("jobs/(.+)/origin", Origin),
    ("jobs/(.+)", OneJob),
    ("gpus", Gpus),
    ("cluster", Cluster),
    ("choices", Choices),
    ("timeline", Timeline),
    ("status", Status),
]
