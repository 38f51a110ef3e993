"""What the serve template runs: a prediction endpoint on a compute node.

It listens on a port, since the Jupyter server may be on another host. Only a request with the
token in the job's private folder is answered, and only the user's own server can read that.
"""

import asyncio
import hmac
import json
import os
import secrets
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tornado import httpserver, netutil, web

from ..config import load_settings
from ..errors import JobError, OptionError, suggest
from ..jobs.job import get_job
from ..jobs.models.loading import load_version
from ..jobs.stored import StoredJob, find_job
from ..schedulers.choice import is_this_machine
from ..store.models import Models
from ..store.records import Endpoint, State

MAX_REQUEST_BYTES = 64 * 2**20


def endpoint_of(job: StoredJob) -> Endpoint:
    """The address and token of a job that is serving now."""
    attempt = job.folder.task(job.one_task("logs")).latest()
    # Once the job has ended, its port may be someone else's.
    state = job.state
    if state is not State.RUNNING:
        remedy = "Rerun it to serve again." if state.is_final else "Wait for it to start."
        raise JobError(f"Job {job.id} is {state}, so it answers no requests. {remedy}")
    endpoint = attempt.read("endpoint") if attempt else None
    if not endpoint:
        raise JobError(f"Job {job.id} is not serving: it is still loading, or is no serve job.")
    return endpoint


def _can_predict(value: Any) -> bool:
    return not isinstance(value, type) and (callable(value) or hasattr(value, "predict"))


def _chosen(result: Any, name: str) -> Any:
    """The result with this name. With none: `predict`, `model`, or the only one that can be."""
    values = result if isinstance(result, Mapping) else {"result": result}
    able = [key for key in values if _can_predict(values[key])]
    name = name.strip()
    if not name:
        usual = [key for key in ("predict", "model") if key in able]
        if usual or len(able) == 1:
            name = (usual or able)[0]
    if name not in able:
        raise OptionError(
            f"Name what to serve with --set name=NAME.{suggest(name, able)} "
            f"Of the job's results, these can be called: {', '.join(able) or 'none'}."
        )
    return values[name]


def _predictor(target: Any) -> Callable[[Any], Any]:
    torch = sys.modules.get("torch")
    if not (torch and isinstance(target, torch.nn.Module)):
        return getattr(target, "predict", target)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    target.to(device).eval()
    precision = next(target.parameters(), torch.empty(0)).dtype
    wants_indexes = any(isinstance(each, torch.nn.Embedding) for each in target.modules())

    def forward(data: Any) -> Any:
        batch = torch.as_tensor(data, device=device)
        is_indexes = wants_indexes and not batch.is_floating_point()  # JSON writes 1.0 as 1
        with torch.no_grad():
            return target(batch if is_indexes else batch.to(precision))

    return getattr(target, "predict", forward)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "columns"):
        return value.to_dict("list")
    raise TypeError(f"the answer holds a {type(value).__name__}, which JSON cannot")


@web.stream_request_body  # so that a stranger is refused before their body is read
class _Predict(web.RequestHandler):
    def initialize(self, service: "_Service") -> None:
        self._service, self._body = service, bytearray()

    def prepare(self) -> None:
        given = self.request.headers.get("Authorization", "").encode(errors="replace")
        if not hmac.compare_digest(given, f"Bearer {self._service.token}".encode()):
            self.set_status(403)
            self.finish({"message": "Ask through the Jupyter server of this job's owner."})

    def data_received(self, chunk: bytes) -> None:
        self._body += chunk

    async def post(self) -> None:
        kind = self.request.headers.get("Content-Type", "")
        status, answer = await self._service.answer(bytes(self._body), kind)
        self.set_status(status)
        self.set_header("Content-Type", "application/json")
        await self.finish(answer)


class _Service:
    def __init__(self, predict: Callable[[Any], Any]) -> None:
        self.token, self.answered = secrets.token_urlsafe(32), 0
        self._predict, self._pool = predict, ThreadPoolExecutor(1)
        self._waiting, self._last = 0, time.monotonic()

    def _call(self, body: bytes, kind: str) -> tuple[int, str]:
        try:
            data = json.loads(body)
        except ValueError as error:
            if "json" in kind.lower():
                return 400, json.dumps({"message": f"The request is not valid JSON: {error}"})
            data = body  # such as a picture
        try:
            return 200, json.dumps({"prediction": self._predict(data)}, default=_plain)
        except Exception as error:
            traceback.print_exc()
            return 422, json.dumps({"message": f"{type(error).__name__}: {error}"})

    async def answer(self, body: bytes, kind: str) -> tuple[int, str]:
        self._waiting += 1
        try:
            return await asyncio.wrap_future(self._pool.submit(self._call, body, kind))
        finally:
            self._waiting -= 1
            self._last = time.monotonic()
            self.answered += 1

    async def run(self, sockets: list[socket.socket], idle_seconds: float) -> None:
        routes: Any = [("/", _Predict, {"service": self})]
        application = web.Application(routes, log_function=lambda _: None)
        server = httpserver.HTTPServer(application, max_body_size=MAX_REQUEST_BYTES)
        server.add_sockets(sockets)
        while self._waiting or time.monotonic() < self._last + idle_seconds:
            await asyncio.sleep(min(idle_seconds, 1))
        server.stop()


def _kept(label: str, name: str) -> Any:
    """A kept model, or with `name` one of those in a kept dict."""
    model = load_version(Models(load_settings().home_path).find(label))
    if isinstance(model, Mapping) and any(map(_can_predict, model.values())):
        return _chosen(model, name)
    if not _can_predict(model):
        raise OptionError(
            f"Model {label} is a {type(model).__name__}, which has no predict() and cannot be "
            "called. Keep the model itself, or a function that uses it."
        )
    return model


def serve(job: str, name: str, idle_minutes: float) -> int:
    """Answer requests until none has come for a while, and return how many there were.

    `job` is a job's id, or a kept model's `NAME@VERSION`.
    """
    is_kept = "@" in job
    target = _kept(job, name) if is_kept else _chosen(get_job(job).result(), name)
    service = _Service(_predictor(target))
    own = find_job(os.environ["GPULAB_JOB"]).folder
    attempt = own.task(int(os.environ["GPULAB_TASK"])).attempt(int(os.environ["GPULAB_ATTEMPT"]))
    is_local = is_this_machine(own.spec.backend)
    host = "127.0.0.1" if is_local else socket.gethostname()
    sockets = netutil.bind_sockets(0, host if is_local else None, socket.AF_INET)
    url = f"http://{host}:{sockets[0].getsockname()[1]}/"
    attempt.write("endpoint", Endpoint(url=url, token=service.token))
    what = f"model {job}" if is_kept else f"job {job}"
    print(f"Serving {what}. POST to gpulab/api/predict/{own.id} on your Jupyter server.")
    # A thread, since the shell may have an event loop of its own.
    thread = threading.Thread(target=asyncio.run, args=[service.run(sockets, idle_minutes * 60)])
    thread.start()
    thread.join()
    (attempt.path / "endpoint.json").unlink()
    print(f"Stopped after {idle_minutes:g} idle minutes.")
    return service.answered
