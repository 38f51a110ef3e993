"""The only process that imports Apprise. `sending` starts it, with a request on its stdin.

Apart, Apprise cannot put a URL in anybody's log, nor its libraries in a user's kernel. And a call
that hangs, as a name's look-up does on a node with no route out, can be killed.
"""

import http.client
import json
import multiprocessing
import signal
import smtplib
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import apprise

from ..debug import suppress
from ..store.folder import JobFolder
from .outbox import ABANDONED_SECONDS, Delivery, Message, Outbox, Try
from .sending import ANSWER_SECONDS

_FIRST_REFUSAL = 400  # among the status codes of HTTP, and of SMTP


def _service_for(url: str) -> Any:
    """None if Apprise cannot use the URL."""
    with suppress(Exception):
        return apprise.Apprise.instantiate(url, asset=apprise.AppriseAsset(app_id="GPU Lab"))
    return None


def send(outbox: Outbox, deliveries: list[Delivery], seconds: float) -> None:
    """Each goes in a process of its own, so that a dead address holds up no other.

    `seconds` is the time to reach a service. One that has been reached gets longer to finish.
    """
    services = list(map(_service_for, outbox.urls()))
    running = []
    for delivery in deliveries:
        if attempt := outbox.begin_try(delivery):
            arguments = (services[delivery.place], outbox.message(delivery.event), attempt)
            process = multiprocessing.get_context("fork").Process(target=_deliver, args=arguments)
            process.start()
            running.append((process, attempt))
    deadline = time.monotonic() + seconds
    for process, attempt in running:
        process.join(max(deadline - time.monotonic(), 0))
        if attempt.progress() == "handed":
            process.join(max(deadline + ANSWER_SECONDS - time.monotonic(), 0))
        process.kill()
        process.join()
        if (progress := attempt.progress()) in ("sending", "handed"):
            attempt.record("sent" if progress == "handed" else "failed")


def _deliver(service: Any, message: Message | None, attempt: Try) -> None:
    if service is None or message is None:
        return
    signal.alarm(ABANDONED_SECONDS // 2)  # in case our parent is killed
    handover = _Handover(attempt)
    is_sent = apprise.Apprise(service).notify(
        title=message["title"],
        body=message["body"],
        notify_type=message["kind"],
        body_format="text",  # so that it is escaped for a service that takes HTML
    )
    attempt.record("sent" if is_sent or handover.is_unanswered else "failed")


class _Handover:
    """Records the moment from which a service has the whole message.

    Apprise reports the same failure for a service that it cannot reach, and for one that took the
    message and is slow to answer. Only the first may be tried again, or the user gets it twice.
    The standard library's clients know which it was, so we wrap the calls that await the answer.
    """

    def __init__(self, attempt: Try) -> None:
        self._attempt = attempt
        self.is_unanswered = False
        self._wrap(http.client.HTTPConnection, "getresponse", lambda response: response.status)
        self._wrap(smtplib.SMTP, "data", lambda reply: reply[0])

    def _wrap(self, client: type, name: str, status_of: Callable[[Any], int]) -> None:
        original = getattr(client, name)

        def awaiting_answer(*arguments: Any, **keywords: Any) -> Any:
            with suppress(OSError):
                self._attempt.record("handed")
            try:
                answer = original(*arguments, **keywords)
            except OSError as error:  # smtplib raises its own error in place of a timeout
                self.is_unanswered = TimeoutError in (type(error), type(error.__context__))
                if not self.is_unanswered:
                    self._attempt.record("sending")
                raise
            if status_of(answer) >= _FIRST_REFUSAL:
                self._attempt.record("sending")
            return answer

        setattr(client, name, awaiting_answer)


def main() -> None:
    request = json.load(sys.stdin)
    if "check" in request:
        services = map(_service_for, request["check"])
        print(json.dumps([place for place, service in enumerate(services) if service is None]))
        return
    deliveries = [Delivery(*each) for each in request["deliveries"]]
    send(Outbox(JobFolder(Path(request["folder"]))), deliveries, request["seconds"])


if __name__ == "__main__":
    main()
