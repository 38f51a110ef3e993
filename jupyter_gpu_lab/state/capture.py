"""The notebook's side of a submit: gathers what a cell needs, as one graph."""

import marshal
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from ..errors import TransferError, suggest
from ..store.blobs import Blobs
from . import warnings
from .analysis import user_modules, variables
from .analysis.needs import Needs, names_in_text
from .analysis.variables import MISSING
from .context import Context, Namespace
from .pickling.graph import GraphWriter, collector_paused, is_too_deep, with_deep_stack
from .pickling.pickler import fixture_numbers, why_unpicklable
from .settings import hash_seed, transfer

# Code with these words can tell a mapped array, or a view, from one that owns its memory.
OWNERSHIP_WORDS = frozenset({"base", "flags", "owndata", "resize", "resize_", "resize_as_"})
_LONGEST_FORMULA = 2000
_LARGE_PACKAGE = 200  # modules: past this it is a library under work, not the user's settings


@dataclass
class Request:
    namespace: Namespace
    needs: Needs
    include: Sequence[str] = ()  # -i
    extras: dict[str, Any] = field(default_factory=dict)  # under keys like "<call>"
    provided: frozenset[str] = frozenset()  # names that the job gets some other way
    history: Sequence[str] = ()  # the notebook's earlier cells
    detached: bool = True


class _Unsendable(Exception):
    def __init__(self, key: str, error: Exception) -> None:
        self.key, self.error = key, error


class Capture:
    """Pickled, but not yet stored. Raises TransferError for a needed value that cannot go."""

    def __init__(self, request: Request) -> None:
        self.request, self.namespace, self.needs = request, request.namespace, request.needs
        self.left_out: dict[str, str] = {}  # optional names that cannot go, and why
        self.values: dict[str, Any] = {}
        for name in request.include:
            if name not in self.namespace:
                hint = suggest(name, variables.user_names(self.namespace))
                raise TransferError(f"Cannot send {name!r}: it is not defined.{hint}")
        with collector_paused():
            self._write_until_it_works()
            self.size = self.graph.measure()
        self.imports = self._submodules()
        self.snapshot = user_modules.take_snapshot(self.graph.context.modules | self.needs.imports)
        self.surroundings = transfer.read_all()
        self.warnings = [
            f"{path} has changed since it was imported. The job runs the file as it is now; "
            "reload it here to match."
            for path in user_modules.edited_since_import(self.snapshot)
        ]
        self.warnings += self.graph.context.warnings + hash_seed.warnings_for(
            self.needs, self.values
        )
        used = {name.partition(".")[0] for name in self.graph.context.modules | self.needs.imports}
        self.warnings += warnings.on_library_settings(
            self.namespace, request.history, used, self.needs.words
        )

    def _write_until_it_works(self) -> None:
        while True:
            words = set(self.needs.words)
            try:
                self._write()
            except _Unsendable as failure:
                if is_too_deep(failure.error):
                    return with_deep_stack(self._write_until_it_works)
                self._leave_out(failure.key, failure.error)
                continue
            # The notebook's functions may have brought words that change how arrays travel.
            if not (self.needs.words - words) & (OWNERSHIP_WORDS | {"backward"}):
                return None

    def _leave_out(self, key: str, error: Exception) -> None:
        reason = why_unpicklable(error)
        if key.startswith("<"):
            what = {"<call>": "the function or its arguments", "<sweep>": "the sweep's values"}
            raise TransferError(
                f"Cannot send {what.get(key, 'the inputs')} ({reason}): "
                "create it inside the job instead."
            ) from None
        if key in self.needs.required or key in self.request.include:
            kind = type(self.values[key])
            holds = "" if reason.rpartition(".")[2] == kind.__name__ else "it holds a "
            holds = "" if " " in reason else holds
            user = self.needs.required.get(key)
            raise TransferError(
                f"Cannot send {key!r} ({holds}{reason}{f', used by {user}' if user else ''}): "
                "create it inside the cell instead."
            ) from None
        self.left_out[key] = reason

    def _write(self) -> None:
        words = self.needs.words
        context = Context(
            self.namespace,
            known=fixture_numbers(self.namespace),
            exact=bool(words & OWNERSHIP_WORDS),
            detached=self.request.detached,
            gradients=bool(words & {"backward", "grad"}),
        )
        self.graph, self.values = GraphWriter(context), {}
        self._expanded: set[str] = set()
        self._attributes = variables.assigned_attributes(self.namespace, self.request.history)
        todo = dict(self.request.extras)
        while todo := todo or self._wanted():
            for key, value in todo.items():
                self.values[key] = value
                if type(value) is str and len(value) < _LONGEST_FORMULA:
                    context.names += names_in_text(value)
                try:
                    self.graph.add(key, value)
                except Exception as error:
                    raise _Unsendable(key, error) from None
            todo = {}
            while context.code:
                self.needs.add_function(context.code.pop())

    def _wanted(self) -> dict[str, Any]:
        """What is known to be needed and is not in the graph yet."""
        needs, context = self.needs, self.graph.context
        keys = {*needs.required, *needs.optional, *self.request.include, *context.names}
        if needs.everything:
            keys.update(variables.user_names(self.namespace))
        keys = {key for key in keys if not variables.is_shell_tool(self.namespace, key)}
        keys.update(self._module_keys())
        keys -= self.values.keys() | self.left_out.keys() | self.request.provided
        found = {key: variables.lookup(self.namespace, key) for key in sorted(keys)}
        return {key: value for key, value in found.items() if value is not MISSING}

    def _module_keys(self) -> Iterable[str]:
        used = self.graph.context.modules | self.needs.imports
        packages = {name.partition(".")[0] for name in used}
        for name in packages - self._expanded:
            self._expanded.add(name)
            for module in _own_modules_in(name):
                yield from variables.module_keys(module)
        for key in self._attributes:
            package = key.partition(":")[0].partition(".")[0]
            if package in packages or package in sys.stdlib_module_names:
                yield key

    def _submodules(self) -> list[str]:
        """What `import a.b` loaded, and `from a import b` may have loaded for its effect."""
        used = self.graph.context.modules | self.needs.imports
        packages = {name.partition(".")[0] for name in used}
        bound = {
            value.__name__
            for name, value in list(self.namespace.items())
            if type(value) is ModuleType and str(name).startswith("enable_")
        }
        wanted = {name for name in bound if name.partition(".")[0] in packages}
        return sorted(wanted | _submodules_named(self.graph.context.modules, self.needs.words))

    def packages(self) -> set[str]:
        """The installed packages that loading the inputs will import."""
        tops = {name.partition(".")[0] for name in self.graph.context.modules}
        return tops - {name.partition(".")[0] for name in self.snapshot}

    def store(self, blobs: Blobs) -> dict[str, Any]:
        names = set(variables.user_names(self.namespace))
        deleted = self.needs.deleted & names - self.values.keys()
        loaded = getattr(self.namespace.get("get_ipython"), "__self__", None)
        return {
            "graph": self.graph.store(blobs),
            "size": self.size,
            "surroundings": blobs.put([marshal.dumps(self.surroundings, 2)]),
            "snapshot": store_snapshot(self.snapshot, blobs),
            "imports": self.imports,
            "modules": sorted(self.snapshot),
            "import_statements": sorted(self.needs.imports),
            "extensions": sorted(loaded.extension_manager.loaded) if loaded else [],
            "exact": self.graph.context.exact,
            "placeholders": sorted(deleted),  # only deleted, so the values need not travel
            "certain": sorted(self.needs.certain),
            "deleted": sorted(self.needs.deleted),
            "words": sorted(self.needs.words),
            "not_sent": dict.fromkeys(names - self.values.keys()) | self.left_out,
            "python": list(sys.version_info[:2]),
        }


def store_snapshot(snapshot: user_modules.Snapshot, blobs: Blobs) -> str | None:
    return blobs.put([marshal.dumps(snapshot, 2)]) if snapshot else None


def _own_modules_in(package: str) -> list[ModuleType]:
    """The loaded modules of one of the user's own packages."""
    top = sys.modules.get(package)
    if top is None or (user_modules.file_of(top) and not user_modules.is_own(top)):
        return []
    found = [
        module
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] == package and user_modules.is_own(module)
    ]
    return found if len(found) <= _LARGE_PACKAGE else []


def _submodules_named(parents: Iterable[str], words: Iterable[str]) -> set[str]:
    """The loaded submodules that code with these words could reach as attributes."""
    found: set[str] = set()
    todo = [name for name in parents if hasattr(sys.modules.get(name), "__path__")]
    while todo:
        parent = todo.pop()
        new = {name for word in words if sys.modules.get(name := f"{parent}.{word}")} - found
        found |= new
        todo += new
    return found
