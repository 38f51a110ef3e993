"""What each instruction means within a stage. One that cannot keep its meaning is refused."""

import csv
import posixpath
import re
from typing import TYPE_CHECKING

from ...errors import OptionError
from .steps import DEFAULT_PATH, Copy, Mount, Run, State
from .syntax import Instruction
from .users import is_root
from .words import UNKNOWN, expand

if TYPE_CHECKING:
    from .stages import Stages

_FLAGS = {
    "RUN": ("mount", "network"),
    "COPY": ("from", "chown", "chmod", "link"),
    "ADD": ("chown", "chmod", "link"),
    "HEALTHCHECK": ("interval", "timeout", "start-period", "start-interval", "retries"),
}
_MOUNT_KEYS = {"dst": "target", "destination": "target", "src": "source", "readonly": "ro"}
_MOUNT_OPTIONS = {
    "bind": ("source", "from", "ro"),
    "cache": ("id", "sharing", "uid", "gid", "mode"),
    "tmpfs": ("size",),
}


def flags_of(instruction: Instruction, *allowed: str) -> dict[str, str]:
    for name, _ in instruction.flags:
        if name not in allowed:
            raise OptionError(f"{instruction.keyword} --{name} is not supported. Do without it.")
    return dict(instruction.flags)


def assignments(instruction: Instruction) -> list[tuple[str, str | None]]:
    """The names and unexpanded values of ENV, LABEL or ARG. Only an ARG may have none."""
    words, keyword = instruction.words(), instruction.keyword
    if keyword != "ARG" and "=" not in words[0] and len(words) > 1:  # the old ENV NAME VALUE
        return [(words[0], instruction.text[len(words[0]) :].lstrip())]
    parts = [word.partition("=") for word in words]
    if not all(name and (sign or keyword == "ARG") for name, sign, _ in parts):
        raise OptionError(f"Write {keyword} NAME=VALUE, with a value that has spaces in quotes.")
    return [(name, value if sign else None) for name, sign, value in parts]


class Follower:
    """Takes one stage through its instructions. Each has the method of its name."""

    def __init__(self, stages: "Stages", state: State) -> None:
        self._stages, self._builder, self.state = stages, stages.builder, state
        self._escape = "\\"
        self._has_command = False
        if state.is_read:
            state.variables.setdefault("PATH", DEFAULT_PATH)

    def follow(self, instruction: Instruction) -> None:
        keyword, self._escape = instruction.keyword, instruction.escape
        flags_of(instruction, *_FLAGS.get(keyword, ()))
        if keyword not in (
            "RUN",
            "COPY",
            "ADD",
        ):  # the others may first have to build another stage
            self._builder.announce(instruction)
        getattr(self, "_" + keyword.lower())(instruction)

    def _lookup(self, name: str) -> str | None:
        state = self.state
        value = state.variables.get(name, state.arguments.get(name))
        return UNKNOWN if value is None and not state.is_read else value

    def _expand(self, text: str) -> str:
        return expand(text, self._lookup, self._escape)

    def _absolute(self, path: str) -> str:
        return "/" + posixpath.normpath(posixpath.join(self.state.folder, path)).lstrip("/")

    def _pairs(self, instruction: Instruction) -> dict[str, str]:
        """All of a line's values are expanded before any is set."""
        return {self._expand(k): self._expand(v or "") for k, v in assignments(instruction)}

    def _env(self, instruction: Instruction) -> None:
        pairs = self._pairs(instruction)
        for name in pairs:
            if not re.fullmatch(r"[A-Za-z_\0][\w\0]*", name, re.ASCII):
                raise OptionError(f"Apptainer cannot set {name!r}. Use letters, digits and _.")
            if name in ("UID", "EUID", "GID"):
                raise OptionError(f"Apptainer keeps {name} to itself. Use ARG, or another name.")
        self.state.variables |= pairs
        self.state.own_variables |= pairs
        if "HOME" in pairs:
            self._builder.remark(instruction, "HOME is for the build only: a job has your own.")

    def _arg(self, instruction: Instruction) -> None:
        state = self.state
        for name, text in assignments(instruction):
            default = self._stages.shared.get(name) if text is None else self._expand(text)
            value = self._stages.given.get(name, default)
            if value is None:
                continue
            held = state.variables.get(name, value)
            if held != value and UNKNOWN not in held + value:
                raise OptionError(
                    f"An ENV, here or in the base image, has set {name} to {held!r}, and Docker's "
                    "two builders differ on which value wins. Rename the ARG, or use ENV."
                )
            state.arguments[name] = value

    def _label(self, instruction: Instruction) -> None:
        self.state.labels |= self._pairs(instruction)

    def _maintainer(self, instruction: Instruction) -> None:
        self.state.labels["maintainer"] = instruction.text

    def _expose(self, instruction: Instruction) -> None:
        """It only documents a port, and a job has its node's network."""

    def _user(self, instruction: Instruction) -> None:
        self.state.user = self._expand(instruction.text)
        if not is_root(self.state.user):
            self._builder.remark(
                instruction, "USER only chooses HOME: steps run as root, and a job runs as you."
            )

    def _volume(self, instruction: Instruction) -> None:
        for path in instruction.as_list() or instruction.text.split():
            self._builder.make_folder(self.state, self._absolute(self._expand(path)))
        self._builder.remark(
            instruction, "VOLUME only makes a folder, which is read-only: a job writes to your own."
        )

    def _healthcheck(self, instruction: Instruction) -> None:
        if instruction.text.upper() != "NONE":
            self._builder.remark(instruction, "HEALTHCHECK is passed over: nothing would run it.")

    def _stopsignal(self, instruction: Instruction) -> None:
        self._builder.remark(instruction, "STOPSIGNAL is passed over: the scheduler chooses it.")

    def _onbuild(self, instruction: Instruction) -> None:
        raise OptionError("ONBUILD cannot be kept: an Apptainer image has no triggers. Remove it.")

    def _workdir(self, instruction: Instruction) -> None:
        self.state.folder = self._absolute(self._expand(instruction.text))
        self._builder.make_folder(self.state, self.state.folder)

    def _shell(self, instruction: Instruction) -> None:
        if not (words := instruction.as_list()):
            raise OptionError('SHELL takes a list in double quotes: SHELL ["/bin/bash", "-c"]')
        self.state.shell = words

    def _argv(self, instruction: Instruction) -> list[str]:
        words = instruction.as_list()
        return [*self.state.shell, instruction.text] if words is None else words

    def _cmd(self, instruction: Instruction) -> None:
        self.state.command, self._has_command = self._argv(instruction), True
        self.state.sets_start = True

    def _entrypoint(self, instruction: Instruction) -> None:
        self.state.entrypoint, self.state.sets_start = self._argv(instruction), True
        if not self._has_command:  # the base image's was meant for its own entry point
            self.state.command = []

    def _run(self, instruction: Instruction) -> None:
        state, heredocs = self.state, instruction.heredocs
        if (network := dict(instruction.flags).get("network", "host")) not in ("default", "host"):
            raise OptionError(f"RUN --network={network} is not supported. Do without it.")
        argv, script = self._argv(instruction), None
        if not argv:
            raise OptionError("RUN needs a command.")
        if len(heredocs) == 1 and "".join(instruction.words()) == heredocs[0].marker:
            argv[-1] = heredocs[0].text
            script = argv[-1] if argv[-1].startswith("#!") else None
        else:
            argv[-1] += "".join(f"\n{each.raw}{each.name}" for each in heredocs)
        mounts = [self._mount(text) for name, text in instruction.flags if name == "mount"]
        variables = self._stages.proxies | state.arguments | state.variables
        self._builder.announce(instruction)
        self._builder.run(state, Run(argv, variables, mounts, script))

    def _mount(self, text: str) -> Mount:
        parts = [each.partition("=") for each in next(csv.reader([self._expand(text)]), [])]
        options = {_MOUNT_KEYS.get(key.lower(), key.lower()): value for key, _, value in parts}
        kind, target = options.pop("type", "bind"), options.pop("target", "")
        if kind not in _MOUNT_OPTIONS:
            raise OptionError(
                f"A mount of type {kind} is not supported: only bind, cache or tmpfs."
            )
        if unknown := [key for key in options if key not in _MOUNT_OPTIONS[kind]]:
            raise OptionError(f"A {kind} mount's option {unknown[0]} is not supported.")
        if not target:
            raise OptionError("The mount needs a target=PATH.")
        target = self._absolute(target)
        if kind == "bind":
            origin = self._stages.origin(options["from"]) if "from" in options else None
            return Mount(target, options.get("source", "/"), origin)
        return Mount(target, cache=options.get("id", target) if kind == "cache" else None)

    def _copy(self, instruction: Instruction) -> None:
        flags = {name: self._expand(value) for name, value in instruction.flags}
        markers = {each.marker for each in instruction.heredocs}
        words = instruction.as_list() or instruction.text.split()
        if len(words) < 2 or words[-1] in markers:
            raise OptionError(f"Write {instruction.keyword} SOURCE... DESTINATION.")
        *sources, target = (self._expand(word) for word in words if word not in markers)
        is_add = instruction.keyword == "ADD"
        if any(re.match(r"[a-z]+://|git@", each) for each in sources):
            raise OptionError("An address cannot be fetched here. Use RUN with curl, wget or git.")
        texts = {
            each.name: expand(each.text, self._lookup, quotes=False) if each.expands else each.text
            for each in instruction.heredocs
        }
        is_folder = posixpath.basename(target) in ("", ".")
        target = self._absolute(target).rstrip("/") + "/" * is_folder or "/"
        mode, origin = _mode_of(flags.get("chmod")), self._origin(instruction)
        self._builder.announce(instruction)
        if not is_root(flags.get("chown", "")):
            self._builder.remark(instruction, "--chown is passed over: all files have one owner.")
        self._builder.copy(self.state, Copy(sources, texts, target, origin, mode, is_add))

    _add = _copy

    def _origin(self, instruction: Instruction) -> State | None:
        name = dict(instruction.flags).get("from")
        if name is not None and (not name or "$" in name):
            raise OptionError("--from takes a stage's or an image's name, and no variable.")
        return self._stages.origin(name.strip("'\"")) if name else None


def _mode_of(text: str | None) -> int | None:
    if text is None or UNKNOWN in text:
        return None
    if not re.fullmatch(r"0?[0-7]{1,4}", text):
        raise OptionError(f"--chmod={text} is not supported. Write it in octal, such as 755.")
    return int(text, 8)
