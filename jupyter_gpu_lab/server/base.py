"""What every API route shares."""

import asyncio
import json
import re
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any, TypeVar

from jupyter_server.base.handlers import APIHandler
from tornado import web

from ..debug import suppress
from ..errors import GpulabError, JobError, JobNotFoundError, OptionError, SchedulerError
from ..jobs.reports.session import SessionGpus
from ..jobs.stored import StoredJob, find_job
from ..resources import format_size
from ..validation import Model, validate

_STATUSES = {JobNotFoundError: 404, OptionError: 400, JobError: 409, SchedulerError: 503}

_M = TypeVar("_M", bound=Model)


def checked_id(text: str) -> str:
    if not re.fullmatch(r"\w{1,40}", text, re.ASCII):
        raise OptionError("A job id is made of letters and digits, such as j2vdrkmq6avy.")
    return text


def job_at(text: str) -> StoredJob:
    return find_job(checked_id(text))


def _encoded(value: Any) -> str:
    try:
        return json.dumps(value, allow_nan=False)
    except ValueError:  # a job's output may hold a NaN, which a browser's JSON cannot
        return json.dumps(json.loads(json.dumps(value), parse_constant=str))


class Handler(APIHandler):
    auth_resource = "gpulab"
    max_body_bytes = 2**17
    _track_activity = False  # a page that only polls must not keep an idle server alive

    def initialize(self, pool: Executor, session: SessionGpus) -> None:
        self._pool, self.session = pool, session

    async def prepare(self, **options: Any) -> None:
        await super().prepare(**options)
        if len(self.request.body) > self.max_body_bytes:
            raise web.HTTPError(413, f"The request is over {format_size(self.max_body_bytes)}.")

    @property
    def root(self) -> str:
        """The folder that the paths of notebooks start from."""
        return getattr(self.contents_manager, "root_dir", "/")

    def json_object(self) -> dict[str, Any]:
        """The body, for use inside `answer`."""
        with suppress(ValueError, RecursionError):
            body = json.loads(self.request.body or b"{}")
            if isinstance(body, dict):
                return body
        raise OptionError("The body must be a JSON object.")

    def body(self, model: type[_M]) -> _M:
        """The body as one of the models in `bodies`, for use inside `answer`."""
        return validate(model, self.json_object())

    def number(self, name: str, default: int, least: int = 0, most: int = 2**62) -> int:
        """An argument of the query."""
        text = self.get_query_argument(name, str(default))
        if not re.fullmatch(r"[0-9]{1,19}", text) or not least <= int(text) <= most:
            raise web.HTTPError(400, f"{name} must be a whole number from {least} to {most}.")
        return int(text)

    async def answer(self, work: Callable[[], Any], status: int = 200) -> None:
        """Files and Slurm are slow, so `work`, and its encoding, run off the event loop."""
        try:
            loop = asyncio.get_running_loop()
            body = await loop.run_in_executor(self._pool, lambda: _encoded(work()))
        except (GpulabError, OSError) as error:
            await self.refuse(error)
            return
        self.set_status(status)
        await self.finish(None if status == 204 else body)

    async def refuse(self, error: Exception) -> None:
        codes = (code for kind, code in _STATUSES.items() if isinstance(error, kind))
        self.set_status(next(codes, 500))
        await self.finish(json.dumps({"message": str(error)}))
