"""What a worker holds, and how that stands to what it last exchanged with the notebook.

Nothing is compared after a cell but the names' bindings. The rest is worked out when asked.
"""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from ....state import libraries
from ....state.analysis import variables
from ....state.context import MISSING
from ....state.diff.tracker import Tracker
from ....state.live.table import Numbers, Table
from ....state.live.walking import simple_digests
from ....state.records import Inputs, is_in_module
from ...control.snapshots import prepare
from ...run import Run

if TYPE_CHECKING:  # many notebooks have no need of them
    from ....state.hardware.applying import Rechoosing
    from .everywhere import LiveEverywhere

_RECENT_CELLS = 20  # whose code tells a patch which of an object's caches may be stale


@dataclass
class Arrival:
    """What must be remembered of one send, for as long as any of its objects or names is."""

    objects: set[int]
    keys: set[str]
    rechoosing: "Rechoosing | None"
    notes: dict[str, Any] = field(default_factory=dict)  # the libraries', for a gathering


class Changes(NamedTuple):
    keys: set[str]
    numbers: Numbers
    replaced: set[int]


class Holdings:
    def __init__(self, run: Run) -> None:
        self.namespace, self._rank = run.shell.user_ns, run.rank
        self.table = Table(self.namespace)
        self.kernel = ""  # the token of the one that we are in step with
        self.in_kernel = Numbers().to_json()  # the part of the table that it has
        # By key, for those that have not been rebound here: the value as it was exchanged, and as
        # it is bound. They differ where it was chosen anew for this hardware.
        self.exchanged: dict[str, Any] = {}
        self._bound: dict[str, Any] = {}
        self.origins: dict[str, str | None] = {}  # digests of the values that came, in the kernel
        self.module_keys: set[str] = set()
        self.arrivals: list[Arrival] = []
        self.everywhere: LiveEverywhere | None = None
        self._pulled: set[str] = set()  # whose agreed value came from here
        self._count = 0  # of cells
        self._recent: dict[str, int] = {}  # the count at each one's last run, by its source
        self._agreed_at: dict[str, int] = {}
        self._imports: set[str] = set()  # the modules that they name
        self._before: dict[str, int] = {}
        self._certain: list[str] = []
        self._transform = run.shell.transform_cell

    def keys(self) -> list[str]:
        in_modules = [key for key in self.module_keys if self.lookup(key) is not MISSING]
        return [*variables.user_names(self.namespace), *in_modules]

    def lookup(self, key: str) -> Any:
        return variables.lookup(self.namespace, key)

    def code_since(self, keys: Collection[str]) -> str:
        """Of the latest cells that have run since any of these was exchanged."""
        first = min((self._agreed_at.get(key, 0) for key in keys), default=0)
        return "\n".join(self._transform(code) for code, n in self._recent.items() if n > first)

    def start_with(self, kernel: str) -> None:
        self.kernel, self.in_kernel = kernel, Numbers().to_json()
        for key in list(self._pulled):
            self.disown(key)

    def agree(self, key: str, value: Any, is_pulled: bool = False) -> None:
        """The notebook has this value for the key, which is bound here as it is to stay."""
        if self.exchanged.get(key, MISSING) is not value:
            self.disown(key)
        self.exchanged[key], self._bound[key] = value, self.lookup(key)
        self._agreed_at[key] = self._count
        self._pulled.discard(key)
        if is_pulled:
            self._pulled.add(key)
        if is_in_module(key):
            self.module_keys.add(key)

    def disown(self, key: str) -> None:
        """From now on the key counts as changed here."""
        self.table.release(self.exchanged.pop(key, None))
        self._bound.pop(key, None)
        self._agreed_at.pop(key, None)
        self._pulled.discard(key)

    def is_rebound(self, key: str) -> bool:
        return self.lookup(key) is not self._bound.get(key, MISSING)

    def before_cell(self, source: str, certain: list[str], imports: list[str]) -> None:
        """Ids, and not the values, whose memory a `del` in the cell must free."""
        self._before = {name: id(value) for name, value in list(self.namespace.items())}
        self._certain = certain
        self._imports.update(imports)
        self._count += 1
        self._recent.pop(source, None)
        self._recent[source] = self._count
        if len(self._recent) > _RECENT_CELLS:
            del self._recent[next(iter(self._recent))]

    def after_cell(self, completed: bool) -> dict[str, Any]:
        """Garbage is only proposed. It goes when the kernel says that it has forgotten it too."""
        namespace, before = self.namespace, self._before
        certain = set(self._certain if completed else ())
        assigned = [
            name
            for name in variables.user_names(namespace)
            if id(namespace.get(name)) != before.get(name) or name in certain
        ]
        deleted = [name for name in before if name not in namespace and isinstance(name, str)]
        for name in (*assigned, *deleted):
            self.disown(name)
        roots = (*namespace.values(), *map(self.lookup, self.module_keys), *self.exchanged.values())
        garbage = Numbers() if self._rank else self.table.garbage(roots)
        return {
            "assigned": assigned,
            "modules": self.modules_among(assigned),
            "deleted": deleted,
            "garbage": garbage.to_json(),
        }

    def modules_among(self, names: list[str]) -> list[str]:
        return [name for name in names if issubclass(type(self.namespace.get(name)), ModuleType)]

    def forget(self, numbers: Numbers) -> None:
        if not numbers:
            return
        self.table.forget(numbers)
        for arrival in self.arrivals:
            arrival.objects -= numbers.objects
            arrival.keys &= self.exchanged.keys()
        self.arrivals = [each for each in self.arrivals if each.objects or each.keys]

    def tracker(self, view: Table, before: dict[str, Any] | None = None) -> Tracker:
        inputs: dict[str, Any] = {"graph": {"keys": []}, "not_sent": {}, "certain": []}
        inputs |= {"deleted": [], "import_statements": sorted(self._imports)}
        staying = frozenset(libraries.MODULES_WITH_EFFECTS)
        before = dict(self.exchanged) if before is None else before
        return Tracker(self.namespace, cast(Inputs, inputs), view, before, staying)

    @contextmanager
    def as_in_notebook(self, numbers: Numbers | None = None) -> Iterator[ExitStack]:
        """For the length of the block, these objects or all are without this node's choices."""
        with ExitStack() as undo:
            prepare(undo)
            for each in reversed(self.arrivals):
                is_wanted = numbers is None or not each.objects.isdisjoint(numbers.objects)
                if each.rechoosing and is_wanted:
                    undo.enter_context(each.rechoosing.put_back_for_now())
            yield undo

    def changes(self, keys: Collection[str], numbers: Numbers, digests: dict[str, str]) -> Changes:
        """A key that we lack has not changed. Nor has one whose value has one of the `digests`."""
        table = self.table
        present = {key: value for key in keys if (value := self.lookup(key)) is not MISSING}
        changed = set(filter(self.is_rebound, present))
        under = {key: table.under(self.exchanged[key]) for key in present.keys() - changed}
        wanted = table.closure(numbers)
        for each in under.values():
            wanted.add(each)
        found, replaced = Numbers(), set[int]()
        if wanted:
            with self.as_in_notebook(wanted):
                view = table.view(wanted)
                view.compare()
            found, replaced = view.changed, view.changes.replaced
            changed.update(key for key, each in under.items() if each.meets(found))
        if self.everywhere:
            changed |= self.everywhere.changed({key: present[key] for key in under}, table.known)
        ours = simple_digests(
            {key: present[key] for key in changed & digests.keys()}, self.namespace
        )
        equal = {key for key, digest in ours.items() if digest == digests[key]}
        return Changes(changed - equal, found, replaced)
