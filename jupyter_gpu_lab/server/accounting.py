"""The route of the Usage tab."""

from dataclasses import asdict
from typing import Any

from jupyter_server.auth.decorator import authorized
from tornado.web import authenticated

from ..accounting.query import parse_query
from ..accounting.report import usage_report
from ..errors import OptionError
from .base import Handler

MAX_ROWS = 50_000


class Usage(Handler):
    @authenticated
    @authorized
    async def get(self) -> None:
        one, several = self.get_query_argument, self.get_query_arguments
        everyone = bool(self.number("all", 0, most=1))

        def work() -> dict[str, Any]:
            query = parse_query(
                users=several("user"),
                accounts=several("account"),
                everyone=everyone,
                since=one("since", None),
                until=one("until", None),
                timezone=one("timezone", None),
                by=several("by"),
                rates=several("rate"),
            )
            report = usage_report(query, one("ssh", None))
            if len(report.rows) > MAX_ROWS:
                raise OptionError(
                    f"The report has over {MAX_ROWS:,} rows. Choose longer periods or fewer days, "
                    "or use `gpulab usage --csv`."
                )
            periods = query.span.periods(query.period)
            return asdict(report) | {"periods": periods, "csv": report.csv()}

        await self.answer(work)


ROUTES: list[tuple[str, type[Handler]]] = [("usage", Usage)]
