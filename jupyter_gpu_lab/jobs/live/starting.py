"""Starts, ends and replaces an allocation's live workers."""

import os
import sys
import time
from dataclasses import replace
from typing import Any

from ...config import GpuLab, load_settings
from ...debug import suppress
from ...errors import GpulabError, JobError, OptionError
from ...resources import count_of
from ...schedulers.environment import environment_for_job
from ...state.settings import hash_seed
from ...store import live
from ...store.folder import JobFolder
from ...store.home import Home
from ...store.records import Spec, State
from ...store.requests import GRACE_SECONDS
from .. import notebook
from ..allocations import own_allocations
from ..options.defaults import with_settings
from ..options.request import Options
from ..queueing import enqueue, new_folder, seconds_left
from ..stored import StoredJob
from ..submission.names import in_notebook
from ..submission.software import prepare_software
from ..submission.spec import log_folder
from . import finding
from .options import check_resources, other_software, software_in
from .workers import Workers

_RESTART_PATIENCE = 5  # for a running cell to stop. Whoever restarts has mostly tried that
_LEAST_SECONDS = 10


def workers_for(options: Options) -> Workers:
    """Those that a cell with these options runs in. They are started if there are none yet."""
    workers, software = finding.current(), software_in(options)
    if workers is None or not _is_usable(workers):
        allocation = _allocation(load_settings())
        check_resources(options, allocation)
        # New ones would get the notebook's older values, and the cell would seem to have worked.
        if workers and workers.allocation.id == allocation.id:
            raise workers.ended_error()
        if workers:
            notebook.say(f"These are new live workers, without what those of {workers.id} held.")
        return _start(allocation, software)
    check_resources(options, workers.allocation)
    if software and (flag := other_software(software, live.options_of(workers.allocation))):
        if any(each["kind"] == "cell" for each in live.RequestReader(workers.folder).read()):
            raise OptionError(
                f"The live workers were started without this {flag}. Leave it out, or "
                "`%alloc restart`: the first cell after that chooses their software."
            )
        workers.job.cancel()
        return _start(workers.allocation, software)
    return workers


def _is_usable(workers: Workers) -> bool:
    """The scheduler is asked only of those that have yet to answer this kernel."""
    if not workers.is_open():
        return False
    return workers.is_known_free or not workers.job.state.is_final


def _allocation(settings: GpuLab) -> JobFolder:
    for folder in own_allocations(settings):
        if not StoredJob(folder, settings).state.is_final:
            return folder
    text = "Live workers run in an allocation, and this notebook holds none."
    if (old := finding.current()) and live.is_asked_to_store(old.folder):
        text += " `%alloc pull NAMES` fetches what the last ones stored."
    raise OptionError(f"{text} To hold one: %alloc --gpus 1 --time 1h")


def _start(allocation: JobFolder, software: dict[str, Any]) -> Workers:
    settings = load_settings()
    spec = _spec_for(allocation, with_settings(Options(**software), settings), settings)
    environment = environment_for_job() | hash_seed.starting_variables()
    with new_folder(Home(allocation.home)) as folder:
        folder.spec = spec
        live.list_workers(folder, software)  # first: no workers may run that cannot be found
        enqueue(folder, spec, environment, settings)
    return finding.make_current(folder)


def _spec_for(allocation: JobFolder, options: Options, settings: GpuLab) -> Spec:
    """Their own time limit is what is left of the allocation's, so that they store in time."""
    held = allocation.spec
    left = seconds_left(allocation, StoredJob(allocation, settings).status())
    if left is not None and left < _LEAST_SECONDS:
        raise JobError(f"The allocation {allocation.id} is at its time limit. Hold another.")
    spec = Spec(
        kind="live",
        name=in_notebook("live workers"),
        backend=held.backend,
        resources=replace(held.resources, memory_mb=None, seconds=int(left) if left else None),
        site=held.site,
        cwd=os.getcwd(),
        python=sys.executable,
        created=time.time(),
        env=dict(options.env),
        modules=options.module,
        distributed=held.resources.ranks > 1,
        allocation=allocation.id,
        tensorboard=log_folder(options.tensorboard),
    )
    software = prepare_software(spec, options, settings)
    return replace(
        spec,
        python=software.python,
        image=software.image,
        runtime=software.runtime,
        packages=software.packages,
    )


def store_and_end(
    job: StoredJob, reason: str = "their allocation was released", patience: float = GRACE_SECONDS
) -> str:
    """Interrupt any cell, have the workers store their variables, and wait until they have ended.

    Returns what the user should know. Raises JobError if they could not store. It loads no pickle.
    """
    if job.state.is_final:
        return ""
    if live.activity_of(job.folder) == "starting":
        job.cancel()
        return ""
    try:
        if not live.is_asked_to_store(job.folder):
            live.ask_to_store(job.folder, reason, patience)
    except OSError as error:
        raise JobError(f"The live workers cannot store: {error.strerror}. Make room.") from None
    if job.wait() is not State.COMPLETED:
        why = job.status().message
        raise JobError(f"The live workers could not store all of their variables. {why}".strip())
    return "The live workers have stored their variables: `%alloc pull NAMES` fetches them."


def restart() -> str:
    """New workers in the same allocation, with the same software. Returns what to tell the user."""
    settings, old, stored = load_settings(), finding.current(), ""
    if old and not old.job.state.is_final:
        allocation = old.allocation
        with suppress(GpulabError):  # stuck ranks are what a restart is for
            if store_and_end(old.job, "they were restarted", _RESTART_PATIENCE):
                stored = " `%alloc pull NAMES` still fetches what the old ones held."
        old.job.cancel()
    else:
        allocation = _allocation(settings)
    workers = _start(allocation, live.options_of(allocation))
    workers.check_free()
    return f"Started {count_of(workers.ranks, 'new live worker')}, with no variables.{stored}"
