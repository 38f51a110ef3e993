"""What the runner asks of set-up. For most jobs that is a glance at the cell."""

import sys
from functools import cached_property
from typing import TYPE_CHECKING

from .. import libraries
from ..context import Namespace
from ..records import SETUP
from . import screening, sources
from .history import history_of
from .registrations import registrations

if TYPE_CHECKING:
    from .placing import Placer
    from .shipment import Shipment


class JobSetup:
    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace
        self._has_shipment = False
        self._registered: dict[int, object] = {}  # by id, before the cell
        self._staying = frozenset[str]()  # modules that the kernel must not be made to import

    @cached_property
    def _placer(self) -> "Placer":
        from .placing import Placer

        return Placer(self._namespace)

    def enter(self, shipment: "Shipment | None") -> None:
        """Put the notebook's set-up in place."""
        if shipment:
            self._has_shipment = True
            self._placer.enter(shipment)
        self._staying = frozenset(libraries.MODULES_WITH_EFFECTS - sys.modules.keys())
        self._registered = {id(each.subject): each.subject for _, each in registrations()}

    def show_notes(self) -> None:
        """Say what could not be put in place. Call it once output is shown."""
        if self._has_shipment:
            self._placer.show_notes()

    def changes(self, source: str) -> "dict[str, Shipment]":
        """Under SETUP, what the cell has done to libraries, if anything. `source` is its Python."""
        source = sources.python_of(source, self._namespace)
        texts = (source, *sources.sent_texts())
        has_hint = any(screening.may_set_up(text, self._namespace) for text in texts)
        has_new = any(id(each.subject) not in self._registered for _, each in registrations(()))
        if not (has_hint or has_new or history_of(self._namespace).journal):
            return {}
        shipment = self._placer.changes(source, has_hint, self._registered, self._staying)
        return {SETUP: shipment} if shipment else {}
