"""The record in which a library's file says all that the core needs to know of it."""

import re
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from types import FrameType
from typing import Any, NamedTuple

from ...resources import Resources
from ..context import Context, Reducer, same
from .ranks import Generators, Ranks

Values = dict[str, Any]


class _LazyModule:
    def __init__(self, name: str) -> None:
        self._lazy_name = name

    def __getattr__(self, attribute: str) -> Any:
        module = sys.modules.get(self._lazy_name) or import_module(self._lazy_name)
        return getattr(module, attribute)


def lazy(name: str) -> Any:
    """Stands for a module, which is imported when one of its names is first used.

    Every library's file is imported by every submit and every job, so at its top level it must not
    touch its library. That would cost seconds where the user never imported it, and would break
    all submits where its version lacks some name.
    """
    return _LazyModule(name)


class Settings(NamedTuple):
    """A group of global settings, or a random generator. The functions are handed `module`."""

    module: str  # they exist once this is imported
    read: Callable[[Any], Values]  # all of them, as a flat mapping
    write: Callable[[Any, Values], None]  # any part of such a mapping
    reseed: Callable[[Any, int], None] | None = None  # for a random generator
    forward_only: str = ""  # starts the keys that are never set back, such as a run's progress


class Registration(NamedTuple):
    """A call that tells a library about a class or a function again, in another process."""

    label: str  # for a warning
    subject: Any  # only the user's own are sent
    function: Callable[..., object]  # it must do no harm where the library knows the subject
    arguments: tuple


class Constant(NamedTuple):
    """A value that code knows by its identity, which pickle does not keep."""

    module: str
    name: str
    fallback: Any  # where the module is not installed


class Reshaping(NamedTuple):
    """For arrays whose shape or type can be changed in place, over the same memory."""

    applies_to: Callable[[type], bool]
    outline: Callable[[Any], object]  # equal before and after such a change; None if it has none
    view: Callable[[Any], Any]  # a second array that keeps the present layout
    follow: Callable[[Any, Any], None]  # a patch: gives the first array the second's layout


class Training(NamedTuple):
    """For a library with optimizers, between whose steps a running job is to be stopped."""

    module: str
    # Given that module: has the function called after each step, with the frame that asked for it.
    watch_steps: Callable[[Any, Callable[[FrameType], None]], None]
    is_midway: Callable[[FrameType], bool]  # under this frame, values are half updated
    settle: Callable[[], None]  # brings the objects up to date, as with a device's queued work
    # How many this process has begun. None outside a process group.
    count_collectives: Callable[[], int | None] = lambda: None
    is_readable_midway: bool = True  # as a last resort, for a job that is stuck there


@dataclass(frozen=True)
class Library:
    """Its functions are called only once the user has imported the library."""

    name: str  # as it is imported
    oldest: str = ""  # the objects of an older version are refused
    other_packages: tuple[str, ...] = ()  # that define its classes
    classes_without_module: tuple[str, ...] = ()  # from C, which say they are of "builtins"

    # How its objects are pickled. Asked only of classes that derive from one of its own.
    reducer_for: Callable[[type], Reducer | None] = lambda kind: None
    constants: tuple[Constant, ...] = ()
    modules_with_effects: tuple[str, ...] = ()  # a result never makes the kernel import these
    former_modules: Mapping[str, str] = field(default_factory=dict)  # see `pickling.moved`

    # How changes to them are found and repeated.
    is_immutable: Callable[[type], bool] = lambda kind: False
    reshaping: Reshaping | None = None
    after_transplant: Callable[[Any], None] = lambda target: None
    internal_modules: tuple[str, ...] = ()  # users never hold their objects, so need no warning
    as_scalar: Callable[[Any], Any] = same  # a Python number, if the value holds just one

    # In the tables of runs, by class name. An object's entries, given its stored attributes.
    shown_fields: Mapping[str, Callable[[Values], Any]] = field(default_factory=dict)
    shown_as_text: tuple[str, ...] = ()

    # Its global state. The keys of `settings` are stored with jobs, and start with `name`.
    settings: Mapping[str, Settings] = field(default_factory=dict)
    settings_keys: str = ""  # a pattern for `module:a.b` keys that `settings` already carries
    left_alone: str = ""  # the same for more functions and tables, which `setup` is not to carry
    registrations: Callable[[], Iterable[Registration]] = tuple  # what compiled code has been told
    styled_by: tuple[str, ...] = ()  # packages whose own set-up calls only change these settings

    # In a job with several ranks or tasks.
    ranks: Ranks | None = None
    generators: Generators | None = None
    explores: Callable[[type], bool] = lambda kind: False  # must differ by task, even if seeded
    end_job: Callable[[], None] | None = None  # sends what is left, as a tracker must

    # In a job that is interrupted or peeked at, or that keeps its work.
    training: Training | None = None

    # What a submit says, and how code asks the library about the hardware.
    warnings: Callable[[Context, Resources], list[str]] = lambda context, resources: []
    probes: str = ""  # a pattern for the dotted names of such calls
    finds_a_gpu: bool = False  # by itself, with no device named

    @property
    def is_loaded(self) -> bool:
        return sys.modules.get(self.name) is not None

    @property
    def version(self) -> str:
        return str(getattr(sys.modules.get(self.name), "__version__", ""))

    @property
    def is_supported(self) -> bool:
        """A version that gives no number, such as a developer's, is taken to be new."""
        found = _numbers(self.version)
        return not found or found >= _numbers(self.oldest)


def _numbers(version: str) -> list[int]:
    """[2, 1, 0] for `2.1.0+cpu`."""
    start = re.match(r"\d+(\.\d+)*", version)
    return [int(part) for part in start[0].split(".")] if start else []
