"""Why each user's last start failed, for the class page. A restart of the hub forgets these."""

import asyncio
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from jupyter_gpu_lab.debug import suppress
from jupyter_gpu_lab.spawner import compat
from jupyter_gpu_lab.spawner.options.choices import FieldError
from jupyter_gpu_lab.spawner.options.offer import Offer, plain_options, profile_named

_FAILURES = "gpulab_failures"  # in the shared settings


class Purpose(NamedTuple):
    """What a server is for: a course, or else a Slurm account. What is not known is empty."""

    course: str = ""
    account: str = ""


class Failure(NamedTuple):
    purpose: Purpose
    message: str
    when: float


def purpose_of(given: Mapping[str, Any], offer: Offer | None = None) -> Purpose:
    """Read from options that may yet be refused. Only an offer knows the default account."""
    with suppress(FieldError):
        options = {name: str(value).strip().lower() for name, value in plain_options(given).items()}
        if "course" in options or "account" in options or offer is None:
            return Purpose(options.get("course", ""), options.get("account", ""))
        profile = profile_named(offer.profiles, options.get("profile"))
        usual = next((each.account for each in offer.access.associations if each.is_default), "")
        return Purpose(account=(profile.choice.account or usual).lower())
    return Purpose()


def failed_starts(spawner: Any) -> dict[str, Failure]:
    """Those of this spawner's whole hub, by user."""
    return compat.shared_settings(spawner).setdefault(_FAILURES, {})


def note_failure(spawner: Any, error: BaseException, purpose: Purpose) -> None:
    message = getattr(error, "jupyterhub_message", None) or str(error) or type(error).__name__
    failed_starts(spawner)[spawner.req_username.lower()] = Failure(purpose, message, time.time())


def watch_start(spawner: Any) -> None:
    """Notes how the spawn that is under way ends, since it can also fail after `start` returns."""

    def ended(task: asyncio.Future) -> None:
        if not task.cancelled() and (error := task.exception()):
            note_failure(spawner, error, spawner.purpose)

    failed_starts(spawner).pop(spawner.req_username.lower(), None)
    if task := compat.spawn_task(spawner):
        task.add_done_callback(ended)
