"""What one send holds, starting with the changes that the notebook has made in place."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ....errors import TransferError
from ....state.context import Context
from ....state.diff.patches import Discard, Patch
from ....state.live.table import Numbers, Table
from ....state.memory import MemoryWriter
from ....state.pickling.pickler import Pickler, why_unpicklable
from ... import notebook
from .mirror import Mirror, listed

if TYPE_CHECKING:  # most notebooks have no need of it
    from ....state.everywhere.sending import Sending


@dataclass
class Outgoing:
    """One send, as it is put together."""

    view: Table | None = None  # compared, with the changes in place
    touched: set[str] = field(default_factory=set)  # the keys that hold those
    patches: list[Patch] = field(default_factory=list)
    keys: set[str] = field(default_factory=set)  # to be bound
    outdated: set[str] = field(default_factory=set)  # to be deleted, as their values cannot go
    cells: "Sending | None" = None
    fresh_cells: dict[str, Any] = field(default_factory=dict)  # what those to be run made, by key
    made: set[str] = field(default_factory=set)  # the names that those are to bind

    @property
    def changed(self) -> Numbers:
        return self.view.changed if self.view else Numbers()


def changes_in_place(mirror: Mirror, forced: set[str]) -> Outgoing:
    """All are sent, since what the cell reads may hold any. So is what undoes the workers'
    changes to the `forced` keys."""
    table = mirror.table
    mirror.note_rebinding()
    mirror.let_go(mirror.under(forced) & (mirror.unlinked | mirror.sharded))
    under = mirror.under(forced)
    theirs = mirror.changed_there((), under)
    if (view := mirror.changed_here(under)) is None:
        return Outgoing()
    view.overwrite(theirs.numbers, theirs.replaced)
    view.compare("\n".join(map(notebook.as_python, mirror.recent)))
    if not view.changed:
        return Outgoing()
    named = mirror.under(mirror.bound)
    nameless = view.changed - named
    outgoing = Outgoing(view, mirror.holders_of(view.changed))
    try:
        outgoing.patches = _patches(mirror, view, outgoing.touched)
        is_stuck = nameless.meets(mirror.unlinked) or mirror.changed_there((), nameless).numbers
    except TransferError:
        if not (is_stuck := nameless):
            raise
    if is_stuck:  # the workers may still use such objects, but no remedy could name them
        mirror.let_go(table.present() - named)
        return changes_in_place(mirror, forced)
    replaced = {id(view.objects[number]) for number in view.changes.replaced}
    for key in [key for key in outgoing.touched if id(mirror.bound[key]) in replaced]:
        mirror.unbind(key)
    return outgoing


def _patches(mirror: Mirror, view: Table, touched: set[str]) -> list[Patch]:
    """Later numbers were met deeper in a graph: parts are patched before what holds them."""
    context = Context(mirror.namespace, MemoryWriter(view.index), view.known)
    pickler, numbers = Pickler(Discard(), context), sorted(view.changes.patched, reverse=True)
    patches = []
    try:
        patches = [view.patch(number, pickler) for number in numbers]
        pickler.dump(patches)
    except RecursionError:  # the capture has a deeper stack
        return patches
    except Exception as error:
        raise TransferError(
            f"Cannot send the notebook's changes to {listed(touched) or 'a variable'} "
            f"({why_unpicklable(error)}). Make them in a live cell instead, after "
            f"`%alloc pull --force {listed(touched, ' ')}`."
        ) from None
    return patches
