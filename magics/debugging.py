"""`%debug` and `%pdb` after a failed `--wait`: they open the job's frames, and not ours."""

import sys
from typing import Any

from jupyter_gpu_lab.errors import GpulabError
from jupyter_gpu_lab.jobs import notebook
from jupyter_gpu_lab.jobs.stored import StoredJob, find_job

_JOB = "_gpulab_job"  # on an exception: the id of the job that it stands for


def lead_debugger_to(job: StoredJob, error: BaseException, shell: Any) -> None:
    """For as long as this is the shell's latest error. Nothing is loaded until it is asked for."""
    vars(error)[_JOB] = job.id
    if not isinstance(shell.debugger, _Debugger):
        shell.debugger = _Debugger(shell)


class _Debugger:
    """Takes the place of the shell's method, which both magics call."""

    def __init__(self, shell: Any) -> None:
        self._shell, self._usual = shell, shell.debugger

    def __call__(self, force: bool = False) -> None:
        job_id = getattr(getattr(sys, "last_value", None), "__dict__", {}).get(_JOB)
        if job_id is None or not (force or self._shell.call_pdb):
            self._usual(force)
            return
        from jupyter_gpu_lab.jobs.postmortem import task_to_debug
        from jupyter_gpu_lab.views.debugger import debug_job

        try:
            job = find_job(job_id)
            debug_job(task_to_debug(job) or job)
        except GpulabError as error:  # raised, it would become the error to debug
            notebook.warn(str(error))
