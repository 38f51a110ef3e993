"""Submits from a notebook that runs unattended, as a job or for a grader.

They stay real jobs, so that handles, pulls, sweeps and ranks mean what they did. But they go to
the local backend, which is to say to the resources that the notebook already has.
"""

import json
import os
import re
from dataclasses import replace
from functools import cache
from typing import Any

from IPython import get_ipython

from ....config import load_settings
from ....debug import suppress
from ....errors import GpulabError, JobError, OptionError
from ....schedulers.choice import is_this_machine
from ....store.notebooks import IN_PLACE, own_task, submitted_here
from ....store.records import Spec, State
from ... import notebook
from ...job import job_named
from ...options.request import Options
from ...stored import StoredJob
from ..work import Work
from .fitting import misfit

_HERE = "local"
_BINDING = re.compile(r"--as[ =]+\w+|#.*")


@cache
def _document() -> dict[str, Any]:
    """The notebook that is running, if the switch names it."""
    with suppress(OSError, ValueError), open(os.environ[IN_PLACE], "rb") as file:
        return json.load(file)
    return {}


def _sources() -> list[str]:
    """Of its code cells that are not empty."""
    cells = [cell for cell in _document().get("cells", ()) if cell["cell_type"] == "code"]
    return list(filter(None, ("".join(cell["source"]).strip() for cell in cells)))


def unattended(work: Work) -> Work:
    """With `--wait` if nobody would load its results, as there is no one to press the button.

    Code that uses the job's handle says itself when to wait and what to pull.
    """
    is_server = bool(work.recipe and work.recipe.record and work.recipe.record["name"] == "serve")
    if work.kind == "allocation" or is_server or _is_handled(work.options.bind_as):
        return work
    return replace(work, options=replace(work.options, wait=True))


def _is_handled(name: str | None) -> bool:
    """Whether the notebook's own code does something with the job that `--as` binds."""
    if not name or not (code := "\n".join(_sources())):
        return bool(name)
    return name in re.findall(r"\w+", _BINDING.sub("", code))


def placed(work: Work, options: Options) -> Options:
    """The options with which it runs: here if it fits, or else in the queue."""
    own = own_task()
    options = replace(options, notify=work.options.notify)  # the defaults' are for the notebook
    options = _within(own[0].spec, options) if own else _with_what_is_here(options)
    if not own:
        _wait_after_last_cell()
    parent = job_named(options.after) if options.after else None
    if parent and parent.spec.backend != options.backend:  # no scheduler could wait for it
        parent.wait()
    return options


@cache
def _wait_after_last_cell() -> None:
    """Whoever runs the notebook then ends its kernel, and perhaps all that it has started.

    The last cell is known by its text, so it must be the only one with that text.
    """
    shell, sources = get_ipython(), _sources()

    def after_cell(result: Any) -> None:
        if result and result.info.raw_cell.strip() == sources[-1]:
            _wait_for_jobs()

    if shell and sources and sources.count(sources[-1]) == 1:
        shell.events.register("post_run_cell", after_cell)


def _wait_for_jobs() -> None:
    """Allocations and served models stay, for the tests that a grader may yet run."""
    for folder in submitted_here:
        with suppress(GpulabError):  # it has been deleted
            job, spec = StoredJob(folder, load_settings()), folder.spec
            is_server = spec.template and spec.template["name"] == "serve"
            if spec.kind in ("allocation", "live") or is_server or job.state.is_final:
                continue
            if job.wait() not in (State.COMPLETED, State.CANCELLED):
                notebook.warn(str(job.no_result_error(job.status())))


def _with_what_is_here(options: Options) -> Options:
    """With no job around it there is no queue, and no other software."""
    return replace(_of_any_type(options), backend=_HERE, mem=None, image=None, pip=[], module=[])


def _of_any_type(options: Options) -> Options:
    """The local backend knows a GPU by its driver's name, which Slurm's need not resemble."""
    asked = {name: getattr(options, name) for name in ("gpus", "gpus_per_node", "gpus_per_task")}
    counts: dict[str, Any] = {name: (None, gpus[1]) for name, gpus in asked.items() if gpus}
    return replace(options, **counts)


def _within(held: Spec, options: Options) -> Options:
    plan = _document().get("metadata", {}).get("gpulab", {})
    here = replace(
        options,
        backend=_HERE,
        image=None if options.image == plan.get("image") else options.image,
        pip=[] if set(options.pip) <= set(plan.get("pip", ())) else options.pip,
        module=[name for name in options.module if name not in held.modules],
    )
    if held.image and here.image:
        raise OptionError(
            f"This notebook runs in {os.path.basename(held.image)}, and cannot start a job with "
            f"--image {here.image}. Submit the notebook without --image."
        )
    if is_this_machine(held.backend):
        return here
    reason = "it has --queue" if options.queue else misfit(options.resources(), held.resources)
    if reason is None:
        if held.site.whole_nodes and not options.resources().gpus:  # they came with its node
            here.gpus = (None, held.resources.gpus)
        return _of_any_type(here)
    if held.image:
        raise JobError(
            f"This does not fit the notebook's job ({reason}), and the queue cannot be reached "
            "from an image. Give the notebook that much, or submit it without --image."
        )
    notebook.say(f"This does not fit the notebook's job ({reason}). It goes to the queue.")
    return replace(options, backend=held.backend)
