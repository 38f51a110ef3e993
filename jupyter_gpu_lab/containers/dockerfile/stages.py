"""Follows a Dockerfile's stages: which are needed, and what each starts from."""

import os
import platform
from dataclasses import dataclass, field

from ...errors import OptionError, suggest
from .instructions import Follower, assignments, flags_of
from .steps import Builder, State
from .syntax import Instruction
from .words import expand

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
# RUN gets these with no ARG, and the image does not keep them.
PROXIES = [
    spelling(f"{kind}_proxy")
    for kind in ("http", "https", "ftp", "no", "all")
    for spelling in (str.lower, str.upper)
]


@dataclass
class _Stage:
    start: Instruction
    name: str | None
    instructions: list[Instruction] = field(default_factory=list)


def _platform_arguments() -> dict[str, str | None]:
    machine = _ARCHITECTURES.get(platform.machine(), platform.machine())
    facts = {"PLATFORM": f"linux/{machine}", "OS": "linux", "ARCH": machine, "VARIANT": ""}
    return {side + name: value for side in ("BUILD", "TARGET") for name, value in facts.items()}


class Stages:
    """`given` are the values of --build-arg."""

    def __init__(self, instructions: list[Instruction], given: dict[str, str], builder: Builder):
        self.builder, self.given = builder, given
        self.shared = _platform_arguments()  # and the ARGs above the first FROM
        self.proxies = {k: v for k, v in (os.environ | given).items() if k in PROXIES}
        self._stages: list[_Stage] = []
        self._done: dict[int | str, State] = {}
        self._begun: set[int] = set()
        for instruction in instructions:
            with instruction.blamed():
                self._file(instruction)
        if not self._stages:
            raise OptionError(
                "The Dockerfile has no FROM line, which names the image to start from."
            )

    def _file(self, instruction: Instruction) -> None:
        if instruction.keyword == "FROM":
            words = instruction.text.split()
            if len(words) != 1 and (len(words) != 3 or words[1].upper() != "AS"):
                raise OptionError("Write FROM IMAGE, or FROM IMAGE AS NAME.")
            name = words[2].lower() if len(words) == 3 else None
            if name and self._index_of(name) is not None:
                raise OptionError(f"There is a stage {name} already. Choose another name.")
            self._stages.append(_Stage(instruction, name))
        elif self._stages:
            self._stages[-1].instructions.append(instruction)
        elif instruction.keyword == "ARG":
            for name, text in assignments(instruction):
                default = text and expand(text, self.shared.get, instruction.escape)
                value = self.given.get(name, default)
                self.shared[name] = self.shared.get(name) if value is None else value
        else:
            raise OptionError("Only ARG may come before the first FROM.")

    def _index_of(self, name: str) -> int | None:
        names = [stage.name for stage in self._stages]
        return names.index(name.lower()) if name.lower() in names else None

    def build(self, target: str | None) -> State:
        """That stage, or the last. As in BuildKit, only those that it needs are followed."""
        index = self._index_of(target) if target else len(self._stages) - 1
        if index is None:
            hint = suggest(str(target), [stage.name for stage in self._stages if stage.name])
            raise OptionError(f"--target: the Dockerfile has no stage {target!r}.{hint}")
        return self._stage(index)

    def origin(self, name: str) -> State:
        """What --from names: a stage, by name or number, or else an image."""
        index = int(name) if name.isdecimal() else self._index_of(name)
        if index is None:
            if name not in self._done:
                self._done[name] = self.builder.image(name)
            return self._done[name]
        if index >= len(self._stages):
            raise OptionError(f"There is no stage {name}. They are counted from 0.")
        return self._stage(index)

    def _stage(self, index: int) -> State:
        if index not in self._done:
            if index in self._begun:
                raise OptionError("A stage cannot use itself, or a stage that uses it.")
            self._begun.add(index)
            stage = self._stages[index]
            with stage.start.blamed():
                follower = Follower(self, self._base(stage.start, index))
            for instruction in stage.instructions:
                with instruction.blamed():
                    follower.follow(instruction)
            self._done[index] = follower.state
        return self._done[index]

    def _base(self, start: Instruction, index: int) -> State:
        ours = self.shared["BUILDPLATFORM"]
        wanted = flags_of(start, "platform").get("platform", "")
        wanted = expand(wanted, self.shared.get, start.escape).lower()
        known = (f"linux/{platform.machine()}", ours, f"{ours}/v8")
        if wanted and wanted not in known and f"linux/{wanted}" not in known:
            raise OptionError(f"This machine is {ours}, and cannot build for {wanted}.")
        name = expand(start.text.split()[0], self.shared.get, start.escape)
        if not name or name.endswith(":"):
            raise OptionError(
                f"{start.text.split()[0]} comes to {name!r}. A variable here needs an ARG above "
                "the first FROM, with a default or a --build-arg."
            )
        earlier = self._index_of(name)
        parent = self._stage(earlier) if earlier is not None and earlier < index else None
        self.builder.announce(start)
        return self.builder.duplicate(parent) if parent else self.builder.image(name)
