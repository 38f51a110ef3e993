"""`%gpus` and `%board`."""

import os
from collections.abc import Callable
from html import escape
from pathlib import Path
from typing import Any

from jupyter_gpu_lab.config import load_settings
from jupyter_gpu_lab.debug import suppress
from jupyter_gpu_lab.errors import JobNotFoundError, OptionError
from jupyter_gpu_lab.jobs import notebook
from jupyter_gpu_lab.jobs.job import Job, job_named
from jupyter_gpu_lab.jobs.options.tokenizer import split_line
from jupyter_gpu_lab.jobs.reports import boards
from jupyter_gpu_lab.jobs.reports.advice import metrics
from jupyter_gpu_lab.jobs.reports.cluster import Overview, overview
from jupyter_gpu_lab.jobs.reports.records import GpuView
from jupyter_gpu_lab.jobs.reports.session import SessionGpus
from jupyter_gpu_lab.magics.help import has_help, show_usage
from jupyter_gpu_lab.store.home import Home
from jupyter_gpu_lab.tensorboard_proxy.launching import own_board
from jupyter_gpu_lab.views.display import is_in_vscode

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
    words = split_line(line.replace("--ssh=", "--ssh "), shell.user_ns)
    if has_help(words):
        show_usage(shell, "gpus")
        return None
    from jupyter_gpu_lab.views.widget import LiveView

    _activity.watch(shell)
    read, seconds = _source_of(words)
    return LiveView(read, seconds, lambda: _activity.busy)


def _source_of(words: list[str]) -> tuple[Callable[[], GpuView | Overview], float]:
    """What the widget reads, and the seconds between its readings."""
    if len(words) > 1 and words[-1].lower() == "--cluster":
        words = [words[-1], *words[:-1]]
    match words:
        case []:
            return _session.read, 1.0
        case [word] if word.lower().lstrip("-") == "cluster":
            return lambda: overview(load_settings()), 5.0
        case ["--ssh", host] | ["--cluster", "--ssh", host]:
            return lambda: overview(load_settings(), host), 5.0
        case [word] if not word.startswith("-"):
            job = job_named(word)
            return lambda: metrics(job), 0.7
    raise OptionError("Write: %gpus, %gpus JOB or %gpus --cluster [--ssh HOST]")


def _link_logs(shell: Any, home: Home, word: str) -> str:
    """A variable that holds a job comes first, then a folder, and then a job's id."""
    if isinstance(shell.user_ns.get(word), Job) or not Path(word).is_dir():
        with suppress(JobNotFoundError):
            job = job_named(word)
            pattern = boards.show_job(job)
            if hint := boards.why_empty(job):
                notebook.warn(hint)
            return pattern
    return boards.show_folder(home, word)


def board(shell: Any, line: str) -> None:
    words = split_line(line, shell.user_ns)
    if has_help(words):
        show_usage(shell, "board")
        return
    home = Home(load_settings().home_path)
    patterns = [_link_logs(shell, home, word) for word in words if word != "--tab"]
    address = boards.address_of(home, patterns)
    base = os.environ.get("GPULAB_BASE_URL")
    is_servers_page = not is_in_vscode(shell)
    if base is None or not is_servers_page:
        url, remark = own_board(address.removeprefix(boards.ROUTE), is_servers_page)
        text = f"TensorBoard is at {url} for as long as this kernel runs.\n{remark}".rstrip()
    else:
        url, remark = base + address, ""
        text = f"TensorBoard is at {url} on your Jupyter server."
    url = escape(url)
    html = f'<a href="{url}" target="_blank" rel="noopener">Open TensorBoard in a new tab</a>'
    if remark:
        html += f"<div>{escape(remark)}</div>"
    if "--tab" not in words:
        style = "width:100%;height:720px;border:0"
        html += f'<iframe src="{url}" title="TensorBoard" style="{style}"></iframe>'
    if notebook.has_display():
        shell.display_pub.publish({"text/html": html, "text/plain": text}, {"gpulab": {}})
    else:
        notebook.say(text)
