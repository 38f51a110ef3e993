"""Why each user's last start failed, for the class page. A restart of the hub forgets these."""

import asyncio
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from jupyter_gpu_lab.debug import suppress
from jupyter_gpu_lab.spawner import compat
from jupyter_gpu_lab.spawner.options.choices import FieldError
from jupyter_gpu_lab.spawner.options.offer import Offer, plain_options, profile_named
from jupyter_gpu_lab.spawner.state import ServerJob

_FAILURES = "gpulab_failures"  # in the shared settings


class Failure(NamedTuple):
    """`course` and `account` are what the start was for, and empty where it named none."""

    course: str
    account: str
    message: str
    when: float


def failed_starts(spawner: Any) -> dict[str, Failure]:
    """Those of this spawner's whole hub, by user."""
    return compat.shared_settings(spawner).setdefault(_FAILURES, {})


def note_failure(spawner: Any, error: BaseException, course: str, account: str = "") -> None:
    message = getattr(error, "jupyterhub_message", None) or str(error) or type(error).__name__
    failure = Failure(course.strip().lower(), account.strip().lower(), message, time.time())
    failed_starts(spawner)[spawner.req_username.lower()] = failure


def note_refusal(spawner: Any, error: FieldError, offer: Offer, given: Mapping[str, Any]) -> None:
    """For options that were refused before there was a job."""
    with suppress(FieldError):  # then they do not say what they were for
        options = plain_options(given)
        if course := options.get("course"):
            note_failure(spawner, error, str(course))
            return
        name = str(options["profile"]) if "profile" in options else None
        account = options.get("account") or profile_named(offer.profiles, name).choice.account
        usual = next((each.account for each in offer.access.associations if each.is_default), "")
        note_failure(spawner, error, "", str(account or usual))


def watch_start(spawner: Any, job: ServerJob) -> None:
    """Notes how the spawn that is under way ends, since it can also fail after `start` returns."""

    def ended(task: asyncio.Future) -> None:
        if not task.cancelled() and (error := task.exception()):
            note_failure(spawner, error, job.course, job.account)

    if task := compat.spawn_task(spawner):
        failed_starts(spawner).pop(job.owner.lower(), None)
        task.add_done_callback(ended)
