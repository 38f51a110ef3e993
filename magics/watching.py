"""`%gpus` and `%board`."""

import os
from html import escape
from pathlib import Path
from typing import Any

from jupyter_gpu_lab.config import load_settings
from jupyter_gpu_lab.errors import JobNotFoundError, OptionError
from jupyter_gpu_lab.jobs import notebook
from jupyter_gpu_lab.jobs.job import Job
from jupyter_gpu_lab.jobs.options.tokenizer import split_line
from jupyter_gpu_lab.jobs.reports import boards
from jupyter_gpu_lab.jobs.reports.advice import metrics
from jupyter_gpu_lab.jobs.reports.cluster import overview
from jupyter_gpu_lab.jobs.reports.session import SessionGpus
from jupyter_gpu_lab.magics.managing import job_named
from jupyter_gpu_lab.store.home import Home

_session = SessionGpus()


class _Activity:
    """Whether the kernel is running a cell. It is, when this is first needed."""

    def __init__(self) -> None:
        self.busy, self._watching = True, False

    def watch(self, shell: Any) -> None:
        if not self._watching:
            self._watching = True
            shell.events.register("pre_run_cell", lambda _: setattr(self, "busy", True))
            shell.events.register("post_run_cell", lambda _: setattr(self, "busy", False))


_activity = _Activity()


def gpus(shell: Any, line: str) -> Any:
    from jupyter_gpu_lab.views.widget import LiveView

    _activity.watch(shell)
    match split_line(line, shell.user_ns):
        case []:
            read, seconds = _session.read, 1.0
        case [word] if word.lower().lstrip("-") == "cluster":
            read, seconds = (lambda: overview(load_settings())), 5.0  # type: ignore[misc, assignment]
        case [word] if not word.startswith("-"):
            job = job_named(shell, word)
            read, seconds = (lambda: metrics(job)), 0.7  # type: ignore[misc, assignment]
        case _:
            raise OptionError("Write: %gpus, %gpus JOB or %gpus --cluster")
    return LiveView(read, seconds, lambda: _activity.busy)


def board(shell: Any, line: str) -> None:
    words = split_line(line, shell.user_ns)
    home = Home(load_settings().home_path)
    runs = []
    for word in (word for word in words if word != "--tab"):
        try:
            named = isinstance(shell.user_ns.get(word), Job) or not Path(word).is_dir()
            runs.append(
                boards.show_job(job_named(shell, word)) if named else boards.show_folder(home, word)
            )
        except JobNotFoundError:
            runs.append(boards.show_folder(home, word))
    address = boards.address_of(home, runs)
    if (base := os.environ.get("GPULAB_BASE_URL")) is None:
        raise OptionError(
            "%board needs a Jupyter server that has jupyter-gpu-lab installed. Install it there, "
            f"or run: tensorboard --logdir {home.boards}"
        )
    url = escape(base + address)
    html = f'<a href="{url}" target="_blank" rel="noopener">Open TensorBoard in a new tab</a>'
    if "--tab" not in words:
        style = "width:100%;height:720px;border:0"
        html += f'<iframe src="{url}" title="TensorBoard" style="{style}"></iframe>'
    text = f"TensorBoard is at {base}{address} on your Jupyter server."
    if notebook.has_display():
        shell.display_pub.publish({"text/html": html, "text/plain": text}, {"gpulab": {}})
    else:
        notebook.say(text)
