"""Where the host keeps its jobs."""

from functools import cache

from ...config import load_settings
from ...errors import JobNotFoundError
from ...store.folder import JobFolder
from ...store.home import JOB_ID, Home


@cache
def far_home() -> Home:
    """Read once in a session, since every chunk of a transfer asks."""
    return Home(load_settings().home_path)


def folder_of(job_id: str) -> JobFolder:
    if not JOB_ID.fullmatch(job_id):
        raise JobNotFoundError(f"{job_id!r} is not a job's id.")
    return far_home().folder(job_id)
