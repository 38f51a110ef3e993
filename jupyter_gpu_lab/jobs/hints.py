"""Code for a message to end with, which works when it is pasted where the message was shown."""

from . import notebook

_AS_MAGIC = {
    "cancel()": "%jobs cancel {}",
    "logs()": "%jobs logs {}",
    "wait()": "%jobs wait {}",
    "pull()": "%jobs pull {}",
    "pull(force=True)": "%jobs pull {} --force",
}
_AS_COMMAND = {"cancel()": "gpulab cancel {}", "logs()": "gpulab logs {}"}


def handle_of(job_id: str) -> str | None:
    """The variable that holds the job."""
    for name, value in list(notebook.namespace().items()):
        is_handle = type(value).__module__ == f"{__package__}.job" and value.id == job_id
        if is_handle and not name.startswith("_"):
            return name
    return None


def call_on(job_id: str, call: str, task: int | None = None) -> str:
    """For a call of a `Job`'s method, such as `pull()`. `task` is one of a whole sweep's."""
    if handle := handle_of(job_id):
        return f"{handle}.{call}" if task is None else f"{handle}[{task}].{call}"
    named = job_id if task is None else f"{job_id}_{task}"
    shell = notebook.shell()
    shorter = _AS_COMMAND if shell is None else _AS_MAGIC if shell.find_line_magic("jobs") else {}
    if call in shorter:
        return shorter[call].format(named)
    return f"from jupyter_gpu_lab import get_job; get_job({named!r}).{call}"
