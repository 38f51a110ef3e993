"""TensorBoard for a job on another machine. It runs here, on a copy of the job's logs."""

import threading
import time

from ...debug import note_swallowed
from ...errors import GpulabError
from ...schedulers.ssh.agent import agent_for
from ...schedulers.ssh.scheduler import Ssh
from ...ssh.errors import LinkError
from ..stored import StoredJob

_LINK_LOGS = "jupyter_gpu_lab.jobs.reports.boards:link_logs_into_job"
_COPY_SECONDS = 5

_followed: set[str] = set()


def follow_logs(job: StoredJob) -> None:
    """Copy them now, and then until the job has ended. With no link, what was copied is shown."""
    if _copy(job) and job.id not in _followed:
        _followed.add(job.id)
        threading.Thread(target=_follow, args=[job], name="gpulab-board", daemon=True).start()


def _follow(job: StoredJob) -> None:
    time.sleep(_COPY_SECONDS)
    while _copy(job):
        time.sleep(_COPY_SECONDS)
    _followed.discard(job.id)


def _copy(job: StoredJob) -> bool:
    """Returns whether there may be more to come."""
    host, home = str(job.spec.ssh), job.folder.home
    try:
        has_ended = job.state.is_final  # first, so that no last step is missed
        if job.spec.tensorboard:
            agent_for(host, home).call(_LINK_LOGS, job.folder.id)
        Ssh(host, home).bring(job.folder)
    except (GpulabError, OSError) as error:
        note_swallowed(error)
        return isinstance(error, LinkError) and job.folder.path.exists()
    return not has_ended
