"""Runs each of the notebook's `%%everywhere` cells once in a live worker, as it arrives."""

from collections.abc import Collection, Container
from dataclasses import replace
from typing import Any

from ....schedulers.environment import travels
from ....state.analysis import variables
from ....state.context import MISSING
from ....state.everywhere.made import Changed, Made
from ....state.everywhere.parts import reachable_from
from ....state.everywhere.records import SentCell
from ....state.everywhere.replay import NOT_YET, Replay
from ....state.records import Inputs
from ...transfer.everywhere import EverywhereCells


class _Replay(Replay):
    """Every send lists all the cells. What one has made already stands for running it again."""

    done: dict[str, Made]  # by the cells' keys
    wanted: Collection[str]  # the names to bind though they are taken

    def _run_one(self, cell: SentCell) -> Made:
        return self.done.get(cell.key) or super()._run_one(cell)

    def _bind_names(self, cell: SentCell, made: Made) -> None:
        def is_free(key: str) -> bool:
            present = variables.lookup(self.namespace, key)
            return present is MISSING or present is NOT_YET

        names = [key for key in cell.names if key in self.wanted or is_free(key)]
        super()._bind_names(replace(cell, names=names), made)


class LiveEverywhere(EverywhereCells):
    def expect(self, inputs: Inputs, fresh: Collection[str], wanted: Collection[str]) -> None:
        """Call it before each load. The `fresh` cells are new, or the notebook ran them again."""
        last, self._inputs = self._replay, inputs
        self._replay = replay = _Replay(
            last.namespace, last._point_in, last._rank, self._run, travels
        )
        self._last = last
        replay.done = {made.key: made for made in last.made if made.key not in fresh}
        replay.wanted, replay.referred = wanted, last.referred

    def give_up(self) -> None:
        """After a failure, the cells are as before the load."""
        namespace, self._replay = self._replay.namespace, self._last
        for name in [name for name, value in namespace.items() if value is NOT_YET]:
            del namespace[name]

    def run_the_rest(self, chosen: Collection[str]) -> list[Any]:
        """Returns the inputs that the cells have changed, as they had the notebook's."""
        replay = self._replay
        replay.finish(self._objects, chosen)
        edited = [target for target, _, _ in replay.edits._made]
        replay.edits.forget()
        self._objects, self._last = [], replay
        return edited

    def made(self) -> dict[str, Any]:
        return self._replay.bound()

    def changed(self, values: dict[str, Any], shared: Container[int]) -> set[str]:
        """The keys that hold something that a cell made, and that has changed since.

        The objects with the `shared` ids have been pulled, and are compared as any others are.
        """
        replay = self._replay
        if not (replay.referred or values.keys() & self.made().keys()):
            return set()
        changed = Changed.find(replay.made, replay.namespace, in_job=True).to_send
        changed = {address for address in changed if address not in shared}
        found = {key for key, value in values.items() if id(value) in changed}
        for key in values.keys() - found if changed & replay.referred else ():
            if not changed.isdisjoint(reachable_from([values[key]])):
                found.add(key)
        return found
