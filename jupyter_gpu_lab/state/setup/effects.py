"""What was found by reading the user's code: where it changed libraries, and by which calls."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .describing import describe
from .naming import Grade
from .places import Place

ATTRIBUTES, CONTENTS = "<attributes>", "<contents>"


class Target(NamedTuple):
    """Something that set-up writes to."""

    holder: Place
    part: str  # an attribute's name, any of its ATTRIBUTES, or a container's CONTENTS

    @property
    def place(self) -> Place:
        return self.holder if self.part in (ATTRIBUTES, CONTENTS) else self.holder.then(self.part)


class Cause(NamedTuple):
    """What wrote to a target."""

    label: str  # as the user wrote it
    grade: Grade
    removes: bool = False
    clears: tuple[Place, ...] = ()  # the methods with which it empties the caches of that table


class Call(NamedTuple):
    """A call to make again, since what it did is in compiled code and cannot be copied."""

    label: str
    package: str  # that it sets up
    function: Any  # or its Place
    arguments: tuple[tuple[tuple, dict[str, Any]], ...]  # for it, then for what it returns
    subject: Any = None  # what it registers, if a library's file gave it

    @property
    def is_setter(self) -> bool:
        """Whether a later such call undoes it."""
        return self.label.rpartition(".")[2].startswith("set")

    def run(self) -> Any:
        result = self.function.find() if isinstance(self.function, Place) else self.function
        for positional, named in self.arguments:
            result = result(*positional, **named)
        return result


class Setting(NamedTuple):
    """A compiled setter whose present value its getter tells."""

    label: str
    setter: Place
    getter: Place
    is_by_keyword: bool


class Loss(NamedTuple):
    """A call whose doing can be neither copied nor repeated."""

    label: str
    package: str
    may_be_found: bool  # it was not seen to reach compiled code, so a search may find its tables


@dataclass
class Effects:
    targets: dict[Target, Cause] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)
    # By label and digest, the calls behind the targets, in case copying fails. None is in doubt.
    spare_calls: dict[str, dict[str, Call | None]] = field(default_factory=dict)
    settings: dict[Place, Setting] = field(default_factory=dict)
    losses: dict[str, Loss] = field(default_factory=dict)  # by label
    imports: dict[str, set[str]] = field(default_factory=dict)  # module -> packages that it sets up
    named: set[Place] = field(default_factory=set)  # the classes and modules that the code names
    patches_unseen: bool = False  # it sets attributes on something that could not be told

    def add_target(self, target: Target, cause: Cause) -> None:
        old = self.targets.get(target, cause)
        if old.label != cause.label:  # making the calls of one again would not do for both
            self.add_spare_call(old.label, None)
            self.add_spare_call(cause.label, None)
        best = cause if cause.grade >= old.grade else old
        self.targets[target] = best._replace(removes=old.removes or cause.removes)

    def add_call(self, call: Call) -> None:
        """It replaces an earlier one that is the same, as when a cell is run again."""
        digest = describe(call).digest
        self.calls = [each for each in self.calls if describe(each).digest != digest] + [call]

    def add_spare_call(self, label: str, call: Call | None) -> None:
        calls, digest = self.spare_calls.setdefault(label, {}), describe(call).digest
        calls.pop(digest, None)
        calls[digest] = call

    def instead_of_copying(self, label: str) -> list[Call]:
        """Empty unless all such calls can be made again."""
        calls = self.spare_calls.get(label, {}).values()
        return list(filter(None, calls)) if all(calls) else []

    def labels(self) -> set[str]:
        """Of the calls that are not copied."""
        settings = {each.label for each in self.settings.values()}
        return {each.label for each in self.calls} | self.losses.keys() | settings

    def packages(self) -> set[str]:
        """Those that are changed."""
        found = {target.holder.package for target in self.targets}
        found |= {each.package for each in self.calls}
        found |= {each.package for each in self.losses.values()}
        return found | {place.package for place in self.settings}


@dataclass
class Site:
    """One call from the user's code into a library, and what it was seen to do there."""

    label: str
    name: str
    place: Place | None  # the function's
    package: str
    grade: Grade
    is_certain: bool  # it surely ran
    arguments: list[Any] = field(default_factory=list)  # `values.Arguments`, for each call in turn
    targets: dict[Target, bool] = field(default_factory=dict)  # with whether it removes
    clears: list[Place] = field(default_factory=list)
    is_compiled: bool = False  # it hands the set-up to compiled code
    is_carried: bool = False  # it changes something that travels in another way
    patches_unseen: bool = False
    functions_read: int = 0
