"""The routes for templates, and for the models that the serve template runs."""

import asyncio
import subprocess
import sys
from pathlib import Path
from typing import Any

from jupyter_server.auth.decorator import authorized
from tornado.httpclient import HTTPClientError
from tornado.simple_httpclient import SimpleAsyncHTTPClient
from tornado.web import authenticated

from ..config import load_settings
from ..debug import note_command
from ..errors import GpulabError, JobError, OptionError, SchedulerError
from ..jobs.options.parser import parse_words
from ..jobs.options.tokenizer import split_line
from ..jobs.reports import summary
from ..store.records import Endpoint
from ..templates.library import Library
from ..templates.serving import MAX_REQUEST_BYTES, endpoint_of
from .base import Handler, job_at
from .bodies import TemplateForm

_SUBMIT_SECONDS = 3600  # --pip and --image may have much to fetch
_PREDICT_SECONDS = 600


def _submit(name: str, form: TemplateForm, root: Path) -> dict[str, Any]:
    inside = Path(form.folder.strip("/"))
    folder = root / inside
    if ".." in inside.parts or not folder.is_dir():
        raise OptionError(f"There is no folder {str(inside)!r} inside the server's own.")
    words = split_line(form.options)
    options = parse_words(words)
    if options.command or options.wait or options.dry_run or options.template:
        raise OptionError("Options here are resources, such as: --gpus 1 --time 2h")
    settings = [f"--set={field}={value}" for field, value in form.values.items()]
    return run_submit([f"--template={name}", *settings, *words], folder)


def run_submit(words: list[str], folder: Path, command: str = "submit") -> dict[str, Any]:
    """In a process of its own, as from a shell: the server's state is no job's surroundings."""
    if "\0" in "".join(words):
        raise OptionError("A value cannot hold a NUL character.")
    note_command(["gpulab", command, words[0]])  # the other words are the user's
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", "jupyter_gpu_lab.cli", command, *words],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SUBMIT_SECONDS,
            encoding="utf-8",
            errors="replace",
        )
    except subprocess.TimeoutExpired:
        raise SchedulerError(
            "The submit took over an hour. Look for the job in the list."
        ) from None
    said = done.stderr.strip()[-2000:]
    if done.returncode:
        kind = OptionError if done.returncode == 2 else JobError
        raise kind(said.removeprefix("gpulab: "))
    job = job_at(done.stdout.split()[-1])
    return {**summary.summary(job), "remarks": said}


class Templates(Handler):
    @authenticated
    @authorized
    async def get(self) -> None:
        await self.answer(lambda: {"templates": Library(load_settings()).describe()})


class SubmitTemplate(Handler):
    @authenticated
    @authorized(action="execute")
    async def post(self, name: str) -> None:
        await self.answer(lambda: _submit(name, self.body(TemplateForm), Path(self.root)), 201)


class Predict(Handler):
    max_body_bytes = MAX_REQUEST_BYTES

    @authenticated
    @authorized(action="execute")
    async def post(self, job: str) -> None:
        try:
            endpoint = await asyncio.wrap_future(
                self._pool.submit(lambda: endpoint_of(job_at(job)))
            )
            status, body = await self._forward(endpoint)
        except GpulabError as error:
            await self.refuse(error)
            return
        self.set_status(status)
        await self.finish(body)

    async def _forward(self, endpoint: Endpoint) -> tuple[int, bytes]:
        headers = {"Authorization": f"Bearer {endpoint['token']}"}
        headers["Content-Type"] = self.request.headers.get("Content-Type", "")
        # Not the shared client, whose few connections the hub's own calls need.
        client = SimpleAsyncHTTPClient(force_instance=True)
        try:
            reply = await client.fetch(
                endpoint["url"],
                method="POST",
                headers=headers,
                body=self.request.body,
                follow_redirects=False,
                request_timeout=_PREDICT_SECONDS,
                raise_error=False,
            )
        except (OSError, HTTPClientError) as error:
            raise SchedulerError(f"The job's node did not answer ({error}).") from None
        finally:
            client.close()
        return reply.code, reply.body


ROUTES: list[tuple[str, type[Handler]]] = [
    ("templates/?", Templates),
    ("templates/(.+)", SubmitTemplate),
    ("predict/(.+)", Predict),
]
