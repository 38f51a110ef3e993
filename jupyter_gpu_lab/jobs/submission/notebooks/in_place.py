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

from ....debug import suppress
from ....errors import JobError, OptionError
from ....schedulers.choice import is_this_machine
from ....store.notebooks import IN_PLACE, own_task
from ....store.records import Spec
from ... import notebook
from ...job import job_named
from ...options.request import Options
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
    if not name or not (cells := _document().get("cells")):
        return bool(name)
    code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    return name in re.findall(r"\w+", _BINDING.sub("", code))


def placed(work: Work, options: Options) -> Options:
    """The options with which it runs: here if it fits, or else in the queue."""
    own = own_task()
    options = replace(options, notify=work.options.notify)  # the defaults' are for the notebook
    options = _within(own[0].spec, options) if own else _with_what_is_here(options)
    parent = job_named(options.after) if options.after else None
    if parent and parent.spec.backend != options.backend:  # no scheduler could wait for it
        parent.wait()
    return options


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
