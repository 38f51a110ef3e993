"""Whether what a cell asks for fits in the job that runs its notebook."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ....debug import suppress
from ....errors import OptionError
from ....resources import Resources
from ....schedulers.allocation import why_not_fit
from ....schedulers.choice import is_this_machine
from ....store.notebooks import code_cells
from ....store.records import Spec
from ...options.defaults import with_settings
from ...options.parser import parse_words
from ...options.tokenizer import split_line

if TYPE_CHECKING:
    from ..resolving import Resolved

_LINE = re.compile(r"^\s*%(?:%?submit|alloc)[ \t]+(.*)", re.M)


def misfit(wanted: Resources, held: Resources) -> str | None:
    """Why it does not fit. Where it would queue, and for how long, make no difference."""
    queueing: dict[str, Any] = dict.fromkeys(
        ("seconds", "partition", "account", "qos", "reservation", "mail_user")
    )
    if wanted.shards and held.gpus:
        wanted = replace(wanted, shards=0)
    cell = Spec("cell", "", "", replace(wanted, **queueing), "", "", 0)
    return why_not_fit(cell, replace(cell, resources=held), None)


def remarks_on(document: Any, resolved: "Resolved") -> list[str]:
    """On the cells that will not run in place, as far as their lines can be read by now."""
    remarks, held = [], resolved.resources
    for number, cell in enumerate(code_cells(document), 1):
        for line in _LINE.findall(cell.source):
            with suppress(OptionError):  # it may name variables
                options = with_settings(parse_words(split_line(line)), resolved.settings)
                wanted = options.resources()
                if is_this_machine(resolved.backend):
                    if wanted.gpus and not held.gpus:
                        remarks.append(
                            f"Code cell {number} asks for a GPU, and will run on the CPU. "
                            f"Give the notebook --gpus {wanted.gpus}."
                        )
                elif reason := misfit(wanted, held):
                    fate = "fail" if resolved.options.image else "go to the queue"
                    remarks.append(f"Code cell {number} does not fit ({reason}), and will {fate}.")
    return remarks
