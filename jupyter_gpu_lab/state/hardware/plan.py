"""What a job is to choose anew. It is stored with the job's inputs, as plain data."""

import re
from dataclasses import asdict, dataclass, field
from typing import Any

from ..context import MISSING
from ..libraries import devices
from .places import Step

SETTINGS = "<settings>"


@dataclass
class Place:
    root: str | int  # an input's key, or an object's number in the inputs' graph
    steps: list[Step]
    label: str  # as the user would write it

    @property
    def name(self) -> str:
        """The same for all the items of a list."""
        return re.sub(r"\[\d+\].*", "", self.label)


@dataclass
class Choice:
    place: Place
    formula: str
    here: str  # what it came to in the notebook, by `description`


@dataclass
class Move:
    """Tensors and models that follow a device."""

    label: str
    device: str  # a formula, as is the next
    dtype: str
    numbers: list[int]  # of those that move, in the inputs' graph
    # In a kernel with no GPU, a tensor and its copy on another device are one object.
    copies: list[Place]  # which get a copy on the device, as the tensor itself stays
    kept: list[Place]  # which get a copy on the CPU, as the tensor itself moves


@dataclass
class Dependency:
    """Something that came from the hardware, and that cannot be made again."""

    label: str
    formula: str
    here: str


@dataclass
class Plan:
    choices: list[Choice] = field(default_factory=list)
    moves: list[Move] = field(default_factory=list)
    dependencies: list[Dependency] = field(default_factory=list)
    recipe: str = ""  # code that tells a later kernel the same

    def stored(self) -> dict[str, Any] | None:
        return asdict(self) if self.choices or self.moves or self.dependencies else None

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "Plan":
        def place(fields: dict[str, Any]) -> Place:
            return Place(fields["root"], [Step(*step) for step in fields["steps"]], fields["label"])

        def move(fields: dict[str, Any]) -> Move:
            copies, kept = (list(map(place, fields[name])) for name in ("copies", "kept"))
            return Move(
                fields["label"], fields["device"], fields["dtype"], fields["numbers"], copies, kept
            )

        return cls(
            [Choice(**each | {"place": place(each["place"])}) for each in stored["choices"]],
            list(map(move, stored["moves"])),
            [Dependency(**each) for each in stored["dependencies"]],
            stored["recipe"],
        )


def description(value: Any) -> str:
    """Equal for values that are the same choice."""
    if value is MISSING:
        return "not set"
    if devices.in_use() and (words := devices.describe(value)):
        return words
    has_own_words = type(value).__repr__ is not object.__repr__
    return repr(value) if has_own_words else type(value).__name__
