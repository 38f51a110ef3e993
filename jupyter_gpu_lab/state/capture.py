"""Step 1, in the kernel: gathers what a cell needs, as one graph."""

import marshal
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ..errors import TransferError, suggest
from ..garbage import collector_paused
from ..store.blobs import Blobs
from . import setup, warnings
from .analysis import user_modules, variables
from .analysis.needs import Needs, names_in_text
from .context import MISSING, Context, Namespace, Unpicklable
from .memory import MemoryWriter, RegionIndex
from .pickling.graph import GraphWriter, is_too_deep, with_deep_stack
from .pickling.pickler import fixture_numbers, why_unpicklable
from .records import CALL, SETUP, SWEEP, Inputs, is_variable
from .settings import assignments, hash_seed, transfer

if TYPE_CHECKING:
    from .setup.outgoing import Outgoing

# Code with these words can tell a mapped array, or a view, from one that owns its memory.
OWNERSHIP_WORDS = frozenset({"base", "flags", "owndata", "resize", "resize_", "resize_as_"})
_LONGEST_FORMULA = 2000
_IN_MAIN = re.compile(rb"__main__[.:](\w+)")


@dataclass
class Request:
    """What is to be captured."""

    namespace: Namespace
    needs: Needs
    include: Sequence[str] = ()  # -i
    extras: dict[str, Any] = field(default_factory=dict)  # under keys like CALL
    provided: frozenset[str] = frozenset()  # names that the job gets some other way
    history: Sequence[str] = ()  # the notebook's earlier cells
    detached: bool = True  # the notebook goes on while the job runs
    # What live workers have already, and the pickle refers to: numbers by id, and memory.
    known: dict[int, int] = field(default_factory=dict)
    known_regions: RegionIndex | None = None
    with_setup: bool = True  # False for a namespace that no cells have run in


@dataclass
class Capture:
    """A cell's inputs, pickled but not yet stored."""

    request: Request
    graph: GraphWriter
    values: dict[str, Any]  # by key
    left_out: dict[str, str]  # optional names that cannot go, and why
    size: int
    snapshot: user_modules.Snapshot
    settings: transfer.Encoded
    warnings: list[str]

    @property
    def namespace(self) -> Namespace:
        return self.request.namespace

    @property
    def needs(self) -> Needs:
        return self.request.needs

    def packages(self) -> set[str]:
        """The installed packages that loading the inputs will import."""
        return _packages_of(self.graph.context.modules) - _packages_of(self.snapshot)

    def submodules(self) -> list[str]:
        """Those to import before the code runs."""
        return _submodules(self.request, self.graph.context)

    def store(self, blobs: Blobs) -> Inputs:
        """Write the blobs, and return the record that names them."""
        unsent = set(variables.user_names(self.namespace)) - self.values.keys()
        shell = variables.shell_of(self.namespace)
        return Inputs(
            graph=self.graph.store(blobs),
            size=self.size,
            surroundings=blobs.put([marshal.dumps(self.settings, 2)]),
            snapshot=store_snapshot(self.snapshot, blobs),
            imports=self.submodules(),
            modules=sorted(self.snapshot),
            import_statements=sorted(self.needs.imports),
            extensions=sorted(shell.extension_manager.loaded) if shell else [],
            exact=self.graph.context.exact,
            placeholders=sorted(self.needs.deleted & unsent),
            certain=sorted(self.needs.certain),
            deleted=sorted(self.needs.deleted),
            words=sorted(self.needs.words),
            not_sent=dict.fromkeys(unsent) | self.left_out,
            python=list(sys.version_info[:2]),
        )


def capture(request: Request) -> Capture:
    """Pickle what the code needs. Raises TransferError for a needed value that cannot go."""
    namespace, needs = request.namespace, request.needs
    for name in request.include:
        if name not in namespace:
            hint = suggest(name, variables.user_names(namespace))
            raise TransferError(f"Cannot send {name!r}: it is not defined.{hint}")
    left_out: dict[str, str] = {}
    with collector_paused():
        outgoing = _outgoing_setup(request) if request.with_setup else None
        graph, values = _pickle_what_can_go(request, outgoing, left_out)
        size = graph.measure()
    modules = graph.context.modules | needs.imports
    snapshot = user_modules.take_snapshot(modules)
    settings, packages = transfer.read_all(), _packages_of(modules)
    said = [
        *warnings.on_edited_modules(snapshot),
        *graph.context.warnings,
        *hash_seed.warnings_for(needs, values),
        *(outgoing.warnings(left_out) if outgoing else ()),
        *warnings.on_unread_settings(settings, packages),
    ]
    return Capture(request, graph, values, left_out, size, snapshot, settings, said)


def _outgoing_setup(request: Request) -> "Outgoing | None":
    """It starts from a guess at the packages in use, which mostly spares pickling a second time."""
    namespace, needs = request.namespace, request.needs
    assigned = assignments.keys_in(namespace, request.history)
    if (outgoing := setup.for_job(namespace, needs.words, assigned)) is None:
        return None
    named = [namespace.get(name) for name in needs.required.keys() - request.provided]
    modules = [
        each.__name__ if type(each) is ModuleType else type(each).__module__ for each in named
    ]
    outgoing.note_use(_packages_of(map(str, [*modules, *needs.imports])))
    return outgoing


def store_snapshot(snapshot: user_modules.Snapshot, blobs: Blobs) -> str | None:
    return blobs.put([marshal.dumps(snapshot, 2)]) if snapshot else None


@dataclass
class _Unsendable(Exception):
    key: str
    value: Any
    error: Exception


def _pickle_what_can_go(
    request: Request, outgoing: "Outgoing | None", left_out: dict[str, str]
) -> tuple[GraphWriter, dict[str, Any]]:
    """The graph and its values. Fills `left_out`.

    A pickler that has failed has numbered objects that it never wrote, so each failure starts the
    graph again, without that value. So does a word, met in one of the notebook's functions, that
    changes how the arrays before it should have been written, and a package whose set-up must
    come before them.
    """
    while True:
        words_before = set(request.needs.words)
        try:
            graph, values = _pickle_all(request, outgoing, left_out)
        except _Unsendable as failure:
            if is_too_deep(failure.error):
                return with_deep_stack(lambda: _pickle_what_can_go(request, outgoing, left_out))
            _refuse_if_needed(request, failure)
            left_out[failure.key] = why_unpicklable(failure.error)
            continue
        new_words = request.needs.words - words_before
        packages = _packages_of(graph.context.modules | request.needs.imports)
        has_more = outgoing and outgoing.note_use(packages)
        if new_words.isdisjoint(OWNERSHIP_WORDS | {"backward"}) and not has_more:
            return graph, values


def _refuse_if_needed(request: Request, failure: _Unsendable) -> None:
    key, error = failure.key, failure.error
    reason = why_unpicklable(error)
    remedy = f"{error.remedy}, or " if isinstance(error, Unpicklable) and error.remedy else ""
    remedy += "put %%everywhere on the cell that makes it."
    if not is_variable(key):
        what = {CALL: "the function or its arguments", SWEEP: "the sweep's values"}
        what[SETUP] = "what earlier cells did to libraries"
        raise TransferError(
            f"Cannot send {what.get(key, 'the inputs')} ({reason}): {remedy}"
        ) from None
    if key in request.needs.required or key in request.include:
        if isinstance(error, Unpicklable) and error.kind is not type(failure.value):
            reason = f"it holds a {reason}"
        if user := request.needs.required.get(key):
            reason += f", used by {user}"
        raise TransferError(f"Cannot send {key!r} ({reason}): {remedy}") from None


def _pickle_all(
    request: Request, outgoing: "Outgoing | None", left_out: dict[str, str]
) -> tuple[GraphWriter, dict[str, Any]]:
    """Add values until none is wanted: a function that is pickled may need further names."""
    namespace, needs = request.namespace, request.needs
    context = Context(
        namespace,
        MemoryWriter(request.known_regions),
        known=request.known | fixture_numbers(namespace),
        exact=bool(needs.words & OWNERSHIP_WORDS),
        detached=request.detached,
        gradients=bool(needs.words & {"backward", "grad"}),
    )
    graph, values = GraphWriter(context), dict[str, Any]()
    assigned = assignments.keys_in(namespace, request.history)
    searched: set[str] = set()

    def wanted() -> dict[str, Any]:
        packages = _packages_of(context.modules | needs.imports)
        keys = _wanted_names(request, context) | _wanted_in_modules(packages, searched, assigned)
        keys -= values.keys() | left_out.keys() | request.provided
        found = {key: variables.lookup(namespace, key) for key in sorted(keys)}
        return {key: value for key, value in found.items() if value is not MISSING}

    def add(key: str, value: Any) -> None:
        values[key] = value
        try:
            graph.add(key, value)
        except Exception as error:
            raise _Unsendable(key, value, error) from None

    # First, since loading a value may need what it registers.
    if outgoing and (shipment := outgoing.shipment()):
        add(SETUP, shipment)
        context.modules.update(shipment.imports)
        outgoing.add_needs(needs, context.code)
    batch = dict(request.extras) or wanted()
    while batch:
        for key, value in batch.items():
            if type(value) is str and len(value) < _LONGEST_FORMULA:
                context.names += names_in_text(value)
            add(key, value)
        while context.code:
            needs.add_function(context.code.pop())
        batch = wanted()
        if not batch and (names := _names_in_main(graph, needs)):
            context.names += names
            batch = wanted()
    return graph, values


def _names_in_main(graph: GraphWriter, needs: Needs) -> list[str]:
    """Those that a text names for a library to import, as a config's `"__main__.Schedule"` does.

    No reducer sees strings, so the pickle is searched. The byte after a string is never a letter.
    """
    texts = [each for code in needs.code for each in code.co_consts if type(each) is str]
    chunks = [*graph.small_chunks(), "\n".join(texts).encode(errors="replace")]
    return [name.decode() for chunk in chunks for name in _IN_MAIN.findall(chunk)]


def _wanted_names(request: Request, context: Context) -> set[str]:
    needs = request.needs
    names = {*needs.required, *needs.optional, *request.include, *context.names}
    if needs.everything:
        names.update(variables.user_names(request.namespace))
    return {name for name in names if not variables.is_shell_tool(request.namespace, name)}


def _wanted_in_modules(packages: set[str], searched: set[str], assigned: set[str]) -> set[str]:
    """The variables of the user's own packages, and what cells assigned in the libraries used."""
    keys: set[str] = set()
    for package in packages - searched:
        searched.add(package)
        for module in user_modules.loaded_in(package):
            keys.update(variables.module_keys(module))
    for key in assigned:
        package = key.partition(":")[0].partition(".")[0]
        if package in packages or package in sys.stdlib_module_names:
            keys.add(key)
    return keys


def _packages_of(modules: Iterable[str]) -> set[str]:
    return {name.partition(".")[0] for name in modules}


def _submodules(request: Request, context: Context) -> list[str]:
    """The loaded submodules that the code may use without importing them.

    After `import a.b`, only `a` is a variable, so we look for what the code's words could reach
    from it. A module named `enable_...` is imported for its effect, and is never mentioned again.
    """
    packages = _packages_of(context.modules | request.needs.imports)
    found: set[str] = set()
    parents = [name for name in context.modules if hasattr(sys.modules.get(name), "__path__")]
    while parents:
        parent = parents.pop()
        for word in request.needs.words:
            name = f"{parent}.{word}"
            if sys.modules.get(name) and name not in found:
                found.add(name)
                parents.append(name)
    for variable, value in list(request.namespace.items()):
        is_switch = type(value) is ModuleType and str(variable).startswith("enable_")
        if is_switch and value.__name__.partition(".")[0] in packages:
            found.add(value.__name__)
    return sorted(found)
