"""Carries what code has done to libraries: registries, hooks, patched classes and options.

A library may have been set up before this package was loaded, so there is no earlier state to
compare with. Instead the code says where to look, and the live process says what is there:

1. `screening` rules out, by a glance, the code that sets nothing up. That is most code.
2. `tracing` reads the rest, and follows its calls into the libraries' source, to the tables and
   variables that they write. `journal` keeps what was found.
3. `packing` takes what those hold now. So a hook that was removed is gone, and the last of several
   settings counts, whatever branches and loops led there. `outgoing` chooses what one job gets.
4. `receiving` puts in place what differs from the other side's own.

Compiled code has no tables to read. Such a call is made again if its arguments are beyond doubt,
and is named in a warning if not. The same steps bring a job's set-up back.

Every submit and job takes the first step. The others' modules are imported only when it finds
something.
"""

from collections.abc import Collection
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from ..context import Namespace
from .arrival import arriving
from .history import history_of
from .job import JobSetup
from .registrations import registrations

if TYPE_CHECKING:
    from .outgoing import Outgoing
    from .shipment import Shipment

__all__ = ["JobSetup", "accept", "arriving", "for_job", "repeated"]


def for_job(namespace: Namespace, words: Collection[str], assigned: set[str]) -> "Outgoing | None":
    """The notebook's set-up, if it has any.

    `words` are those of the job's code, and `assigned` the keys that travel as variables.
    """
    history = history_of(namespace)
    history.catch_up()
    if not (history.has_hint or history.plugins or history.journal or registrations(())):
        return None
    from .outgoing import Outgoing

    return Outgoing(namespace, words, assigned)


def accept(shipment: "Shipment | None", namespace: Namespace) -> list[str]:
    """Do here what a job did to libraries, for good. Returns notes on what could not be done."""
    if not shipment:
        return []
    from . import receiving

    return receiving.accept(shipment, namespace)


def repeated(namespace: Namespace, source: str) -> AbstractContextManager[None]:
    """A context for running a cell that every job runs again. What that sets up is never sent."""
    from .journal import journal_of

    return journal_of(namespace).repeating(source)
