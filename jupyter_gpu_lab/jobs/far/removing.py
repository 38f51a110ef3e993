"""`gpulab rm` and `gpulab gc`, on this host."""

from ...config import load_settings
from ...debug import suppress
from ...errors import GpulabError
from ...store.sizes import size_of_all
from ..deleting import remove_job
from ..retention import tidy
from ..stored import StoredJob
from .place import far_home, folder_of


def remove(jobs: list[tuple[str, bool]]) -> list[str]:
    """Each is an id, and whether only its data goes. Gives for each why it stays, or nothing."""
    refusals = []
    with far_home().releasing() as digests:
        for job_id, data_only in jobs:
            job, refusal = StoredJob(folder_of(job_id), load_settings()), ""
            try:
                with suppress(GpulabError):  # it is gone already, or is damaged
                    if not job.state.is_final:  # it was given up while the link was down
                        job.cancel()
                if job.folder.path.exists():
                    digests |= remove_job(job, data_only and job.exists())
            except GpulabError as error:
                refusal = str(error)
            refusals.append(refusal)
    return refusals


def collect() -> int:
    before = size_of_all(far_home())
    tidy(load_settings())
    return max(before - size_of_all(far_home()), 0) + far_home().collect()
