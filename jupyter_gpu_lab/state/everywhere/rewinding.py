"""In a job: puts a cell's inputs back as they were when the notebook ran it, and forward again."""

from collections.abc import Callable, Container, Iterable
from typing import Any

from ..reducers.instances import attributes_of
from ..references import StandIn
from .parts import Parts, differing, is_same, is_sequence, open_parts, set_parts
from .records import Rewind


class Edits:
    """What this process has done to its inputs that the notebook has done to its own already.

    They are taken back before the results are stored, or a hook would return as a second one.
    """

    def __init__(self) -> None:
        self._made: list[tuple[Any, Parts, Parts]] = []  # each target, as it was and as it became

    def note(self, target: Any, before: Parts) -> None:
        self._made.append((target, before, open_parts(target)))

    def forget(self) -> None:
        self._made.clear()

    def remember(self) -> Callable[[], None]:
        """Returns the function that undoes a `take_back`, for a cell that goes on."""
        made = list(self._made)
        present = [(target, open_parts(target)) for target, _, _ in made]

        def make_again() -> None:
            self._made = made
            for target, parts in present:
                set_parts(target, parts)

        return make_again

    def take_back(self, changed: Container[int]) -> None:
        """Except where the job has since put another object, or has `changed` that one."""
        while self._made:
            target, before, after = self._made.pop()
            now = open_parts(target)
            since = differing(after, now) + [k for k, each in now.items() if id(each) in changed]
            if not (since and is_sequence(target)):
                keys = [key for key in differing(before, after) if key not in since]
                set_parts(target, _with(now, before, keys))


def rewind(rewinds: list[Rewind], edits: Edits) -> Callable[[], None]:
    """Returns the function to call once the cell has run."""
    saved = [open_parts(each.target) for each in rewinds]
    for each, parts in zip(rewinds, saved, strict=True):
        set_parts(each.target, _with(parts, each.earlier, [*each.earlier, *each.absent]))

    def forward() -> None:
        for each, parts in zip(rewinds, saved, strict=True):
            later = [key for key in (*each.earlier, *each.absent) if key not in each.own]
            now = open_parts(each.target)
            set_parts(each.target, _with(now, parts, later) if each.own else parts)
            edits.note(each.target, parts)

    return forward


def fill_in(objects: Iterable[Any], find: Callable[[StandIn], Any], edits: Edits) -> None:
    """Put the real objects wherever these inputs hold a stand-in."""
    for target in objects:
        is_container = type(target) is list or isinstance(target, dict)
        if is_container or (type(attributes_of(target)) is dict and type(target) is not StandIn):
            parts = open_parts(target)
            real = {key: find(each) for key, each in parts.items() if type(each) is StandIn}
            if any(not is_same(each, parts[key]) for key, each in real.items()):
                set_parts(target, parts | real)
                edits.note(target, parts)


def _with(parts: Parts, source: Parts, keys: list[Any]) -> Parts:
    """`parts`, but as `source` is under these keys."""
    gone = {key for key in keys if key not in source}
    kept = {key: each for key, each in parts.items() if key not in gone}
    return kept | {key: source[key] for key in keys if key in source}
