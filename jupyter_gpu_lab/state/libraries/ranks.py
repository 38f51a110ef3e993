"""What a library's record says about jobs with several ranks or tasks."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

from ..context import Context, Reduced, same


class Seeds(NamedTuple):
    """What the notebook's cells show of seeding, for a generator whose own state leaves doubt."""

    long: frozenset[int]  # long numbers that were chosen, and so are not the system's entropy
    # By a global generator's group, whether the last call to seed it gave a seed. Calls for other
    # generators are there by their form, as `Random()` or `seed(seed)`.
    calls: dict[str, bool]


class Generators(NamedTuple):
    """A library's random generators. See `settings.seeding`."""

    group: str  # the key in `Library.settings` of its global one
    default: Callable[[], Any]  # that one
    kinds: Callable[[], tuple[type, ...]]
    state: Callable[[Any], object]  # with a repr that shows all of it
    is_seeded: Callable[[Any, Seeds], bool]
    # Start it on the stream that these random bytes choose, as if the system had given them.
    restart: Callable[[Any, bytes], None]


class Share(NamedTuple):
    """Which of a value's parts this rank holds."""

    signature: object  # its repr is the same on the ranks that hold the parts of one value
    slot: int | None  # None if it holds none
    slots: int  # 0 if any number of ranks may add to it, and none is needed


class Gathering(Protocol):
    """A rank's objects after the cell, for a library to make fit for one process."""

    rank: int
    ranks: int
    has_failed: bool
    notes: dict[str, Any]  # a library's own, kept from before the cell

    def find(self, kind: Any) -> list[Any]:
        """The instances of a class that the variables hold. Before the cell, among the inputs."""

    def each(self, kind: Any, convert: Callable[[Any], object]) -> None:
        """Call `convert` on those instances. One for which it raises cannot come back."""

    def is_input(self, value: Any) -> bool: ...

    def replace(self, value: Any, stand_in: Any) -> None:
        """Have `stand_in` come back wherever `value` is held. Its reducer must ask for that."""

    def will_change(self, value: Any) -> None:
        """Say so before changing an object that `find` may not give. A snapshot undoes it."""

    def assign(self, value: Any, name: str, new: Any) -> None:
        """`setattr`, for what an object keeps outside its `__dict__`."""

    def refuse(self, value: Any, why: str) -> None:
        """Whatever holds it stays in the notebook as it is, and is named."""

    def remark(self, value: Any, why: str) -> None:
        """It comes back as this rank has it, and what holds it is named."""

    def ignore_differences(self, values: Iterable[Any]) -> None:
        """These differ by rank in the usual course of things, and the first rank's will do."""

    def shard(
        self, share: Share, part: Callable[[], Any], join: Callable[..., Any], *arguments: Any
    ) -> Any:
        """An object that loads as `join(parts, *arguments)`, with each rank's `part()` in order.

        Stored results name `join`. Where parts are missing it gets the others, and its value is
        not used.
        """


class Ranks(NamedTuple):
    """For a library that spreads objects over ranks. Each rank of a job runs these."""

    after_cell: Callable[[Gathering], None]  # these two, if the library is loaded by then
    before_cell: Callable[[Gathering], None] = lambda gathering: None
    patch: Callable[[], None] = lambda: None  # first of all. It must not import the library


# What `Gathering.replace` was given, by the id of the first. It is held, to keep that id its own.
STAND_INS: dict[int, tuple[Any, Any]] = {}


def has_stand_ins(kind: type) -> bool:
    return any(type(value) is kind for value, _ in STAND_INS.values())


def reduce_to_stand_in(context: Context, value: Any) -> Reduced:
    """For the classes whose instances a library may replace."""
    return (same, (STAND_INS[id(value)][1],)) if id(value) in STAND_INS else NotImplemented


class Made:
    """Stands in a result for an object that is made where it is loaded, to suit that machine."""

    def __init__(self, make: Callable[..., Any], *arguments: Any, state: Any = None) -> None:
        self.make, self.arguments, self.state = make, arguments, state

    def __reduce__(self) -> Reduced:
        return self.make, self.arguments, self.state
