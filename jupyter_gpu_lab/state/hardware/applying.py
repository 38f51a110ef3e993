"""The job's side: chooses anew before the cell runs, and puts the notebook's choices back after."""

import warnings
from collections.abc import Callable, Container, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ...debug import note_swallowed
from ...errors import TransferError
from ..analysis import variables
from ..context import MISSING, Namespace
from ..libraries import devices
from . import places
from .formulas import evaluate
from .plan import SETTINGS, Choice, Move, Place, Plan, description

_UNKNOWN = object()


class Rechoosing:
    """`loaded` holds the inputs by key, and `objects` by number."""

    def __init__(
        self, plan: Plan, namespace: Namespace, loaded: dict[str, Any], objects: list[Any]
    ) -> None:
        self._plan, self._namespace, self._loaded, self._objects = plan, namespace, loaded, objects
        self._undo: list[Callable[[], None]] = []
        self._replaced: list[tuple[Place, Callable[[], None]]] = []  # each with its undo
        self._answers: dict[str, Any] = {}
        self._mover: Any = None
        self.notes: list[str] = []
        self.rebound: set[str] = set()  # the variables that name another object than was sent

    def apply(self) -> None:
        for choice in self._plan.choices:
            self._choose(choice)
        if self._plan.moves:
            self._move_all()
        for each in self._plan.dependencies:
            now = self._answer(each.formula)
            if now is not _UNKNOWN and description(now) != each.here:
                self.notes.append(
                    f"{each.label} is as the notebook made it, where {each.formula} was "
                    f"{each.here}. Here that is {description(now)}: if it matters, make it in "
                    "this cell."
                )

    def put_back(self) -> None:
        """What the cell has itself assigned since stays as it is."""
        while self._undo:
            self._undo.pop()()
        if self._mover:
            self._mover.bring_home()

    def release(self, addresses: Container[int]) -> None:
        """Undo the moves of the objects with these ids, which a live worker is about to patch."""
        if self._mover:
            self._mover.release(addresses)

    @contextmanager
    def put_back_for_now(self) -> Iterator[None]:
        """For the length of the block, after which the cell goes on with the job's choices."""
        with ExitStack() as redo:
            for place, undo in reversed(self._replaced):
                chosen = self._read(place)
                undo()
                if self._read(place) is not chosen:
                    redo.callback(self._write, place, chosen)
            if self._mover:
                self._mover.bring_home(redo)
            yield

    def _answer(self, formula: str) -> Any:
        """One object for each formula, so that two names for one scaler still share it."""
        if formula not in self._answers:
            try:
                with warnings.catch_warnings(action="ignore"):  # the notebook has shown them
                    value = evaluate(formula, may_import=True)
            except Exception as error:
                note_swallowed(error)
                value = _UNKNOWN
            if devices.in_use():
                value = devices.for_this_rank(value)
            self._answers[formula] = value
        return self._answers[formula]

    def _choose(self, choice: Choice) -> None:
        place, old = choice.place, self._read(choice.place)
        new = self._answer(choice.formula)
        if new is _UNKNOWN:
            self.notes.append(f"{place.label} stays {choice.here}: {choice.formula} fails here.")
            return
        is_unset = new is MISSING and place.root == SETTINGS
        if description(old) != choice.here or description(new) == choice.here or is_unset:
            return  # the first is when the job that it comes after has assigned it
        if devices.in_use() and devices.is_generator(old) and devices.is_generator(new):
            devices.continue_stream(old, new, unless_unused=True)
            self._undo.append(lambda: devices.continue_stream(new, old))
        try:
            self._replace(place, old, new)
        except (AttributeError, TypeError) as error:
            self.notes.append(f"{place.label} stays {choice.here}: it cannot be set ({error}).")

    def _replace(self, place: Place, old: Any, new: Any, is_as_new: Any = None) -> None:
        def undo() -> None:
            now = self._read(place)
            if is_as_new(now) if is_as_new else description(now) == written:
                self._write(place, old)

        self._write(place, new)
        written = description(self._read(place)) if is_as_new is None else ""
        self._undo.append(undo)
        self._replaced.append((place, undo))

    def _move_all(self) -> None:
        """All that goes to one device goes together, so that views of one tensor stay views."""

        self._mover = devices.Mover()
        targets: dict[tuple[Any, Any], list[Move]] = {}
        for move in self._plan.moves:
            device, dtype = devices.as_device(self._answer(move.device)), self._answer(move.dtype)
            if device is not None and devices.is_here(device):
                target = device, devices.as_dtype(dtype)
                targets.setdefault(target, []).append(move)
        for (device, dtype), moves in targets.items():
            try:
                self._move(moves, device, dtype)
            except RuntimeError as error:  # such as when they do not fit in its memory
                labels = ", ".join(dict.fromkeys(move.label for move in moves))
                raise TransferError(f"Cannot put {labels} on {device}: {error}") from None
        self._mover.move_optimizer_states(self._objects)

    def _move(self, moves: list[Move], device: Any, dtype: Any) -> None:
        if device.type != "cpu":
            for move in moves:
                for place in move.kept:
                    self._copy(place, devices.host_copy)
        numbers = [number for move in moves for number in move.numbers]
        self._mover.move([self._objects[number] for number in numbers], device, dtype)
        for move in moves:
            for place in move.copies:
                self._copy(place, lambda tensor: devices.copy_to(tensor, device, dtype))

    def _copy(self, place: Place, make: Callable[[Any], Any]) -> None:
        """Here two names are two tensors. If the copy is left unchanged, they become one again."""

        old = self._read(place)
        if (new := make(old)) is not old:
            before = devices.digest(new)
            self._replace(place, old, new, lambda now: now is new and devices.digest(new) == before)

    def _root(self, root: str | int) -> Any:
        if isinstance(root, int):
            return self._objects[root]
        if root.startswith("<"):
            return self._loaded.get(root)
        return variables.lookup(self._namespace, root)

    def _read(self, place: Place) -> Any:
        return places.read_at(self._root(place.root), place.steps)

    def _write(self, place: Place, value: Any) -> None:
        old = self._root(place.root)
        if (new := places.write_at(old, place.steps, value)) is old:
            return
        if str(place.root).startswith("<"):
            self._loaded[str(place.root)] = new
        else:
            variables.bind(self._namespace, str(place.root), new)
            self.rebound.add(str(place.root))
