"""Refuses a send that would overwrite the workers' changes, or that holds part of a shard."""

from ....errors import ConflictError, TransferError
from ....state.capture import Capture
from ....state.live.walking import Walk
from ....state.records import PATCHES, is_in_module
from .mirror import Mirror, listed
from .outgoing import Outgoing


def check_for_clashes(
    mirror: Mirror, outgoing: Outgoing, captured: Capture, reads: set[str], forced: set[str]
) -> None:
    """A clash in a global that only other functions read can wait for a cell that uses it."""
    changed = outgoing.changed
    rebound = outgoing.keys | outgoing.outdated | outgoing.made
    reads = reads | {name for name, user in captured.needs.required.items() if user}
    if captured.needs.everything:
        reads |= rebound
    ours = changed - mirror.under(forced)
    touched = mirror.holders_of(ours) | (outgoing.touched - mirror.bound.keys())
    theirs = mirror.changed_there((rebound | touched) - forced, ours, reads=sorted(reads))
    needed = reads | theirs.used | touched | outgoing.made
    clashes = {key for key in theirs.keys if key in needed or is_in_module(key)}
    if clashes or ours.meets(theirs.numbers) or ours.meets(mirror.unlinked):
        raise _conflict(clashes or touched)
    outgoing.keys -= theirs.keys
    outgoing.outdated -= theirs.keys
    if mirror.unlinked or mirror.sharded:
        _check_links(mirror, outgoing, captured)


def _check_links(mirror: Mirror, outgoing: Outgoing, captured: Capture) -> None:
    for key in [*sorted(outgoing.keys), PATCHES]:
        walk = Walk(mirror.namespace, mirror.table.known).through([captured.values[key]])
        if (met := walk.numbers_in(mirror.table)).meets(mirror.unlinked | mirror.sharded):
            holders = mirror.holders_of(met)
            name = listed(outgoing.touched) if key == PATCHES else key
            raise TransferError(
                f"Cannot send {name}: it holds part of {listed(holders) or 'a pulled value'}, "
                "which is sharded in the live workers, or differs by rank. Make it in a live "
                f"cell, or give every rank the notebook's with -i {listed(holders, ' -i ')}"
            )


def _conflict(keys: set[str]) -> ConflictError:
    names = listed(keys) or "an object"
    error = ConflictError(
        f"Nothing was run: {names} changed both in the notebook and in the live workers. "
        f"To keep the workers', run `%alloc pull --force {listed(keys, ' ', 99)}`. "
        f"To send the notebook's, add `-i {listed(keys, ' -i ', 99)}`."
    )
    error.names = sorted(keys)
    return error
