"""The job's side of the way back: writes new values, and patches for the inputs that changed."""

import marshal
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from ..store.blobs import Blobs
from .analysis import variables
from .analysis.user_modules import is_own
from .analysis.variables import MISSING
from .context import Context, Namespace
from .diff import patches
from .diff.baseline import Baseline
from .diff.digests import WholeDigests
from .diff.patches import Patch
from .memory import MemoryWriter, store_regions
from .pickling.graph import GraphWriter, collector_paused, is_too_deep, with_deep_stack
from .pickling.pickler import MPI, Pickler, why_unpicklable

PATCHES, LAST, ERROR = "<patches>", "<last>", "<error>"
_MAX_SCALAR_TEXT = 200


class Tracker:
    """Made just after the inputs are loaded. `write` stores what has changed since."""

    def __init__(
        self, namespace: Namespace, loaded: dict[str, Any], baseline: Baseline, inputs: dict
    ) -> None:
        self.namespace, self.baseline, self.inputs = namespace, baseline, inputs
        self._imported: dict[str, tuple[Any, str | None]] = {}
        self._keeps_mpi = MPI not in sys.modules  # or the inputs would have imported it
        self.inherited: set[str] = set()  # names that a parent job assigned
        keys = {*variables.user_names(namespace), *(key for key in loaded if ":" in key)}
        self._before = {key: variables.lookup(namespace, key) for key in keys}

    def watch_import(self, module: ModuleType) -> None:
        """Note the variables of one of the user's modules that the job is the first to import."""
        digests = WholeDigests(self.namespace)
        for key in variables.module_keys(module):
            value = variables.lookup(self.namespace, key)
            self._imported[key] = value, digests.of(value)

    def _changed_after_import(self) -> set[str]:
        """The notebook will import these modules itself, and needs only what differs from that."""
        digests, changed = WholeDigests(self.namespace), set()
        names = {key.partition(":")[0] for key in (*self._before, *self._imported) if ":" in key}
        for module in filter(is_own, filter(None, map(sys.modules.get, names))):
            for key in set(variables.module_keys(module)) - self._before.keys():
                value = variables.lookup(self.namespace, key)
                old, digest = self._imported.get(key, (MISSING, None))
                unsent = key in self.inputs["not_sent"] or isinstance(value, ModuleType)
                if not unsent and (value is not old or digests.of(value) != digest):
                    changed.add(key)
        return changed

    def write(
        self,
        blobs: Blobs,
        extras: dict[str, Any],
        only: Sequence[str] | None,
        source: str,
        surroundings: dict[str, Any],
    ) -> dict[str, Any]:
        with collector_paused():
            self.baseline.compare()
            self._find_variables(source, completed=ERROR not in extras)
            self.lost: dict[str, str] = {}
            if only is not None:
                self._restrict(only, extras)
            self._is_function = "<call>" in self.inputs["graph"]["keys"]
            self.values |= extras
            self._unpatched: set[int] = set()
            self._trimmed: dict[int, Patch] = {}
            graph = self._write_until_it_works()
            size = graph.measure()
            changes, numbers = self.baseline.changes, sorted(self.baseline.changes.regions)
            regions = [self.baseline.regions[number] for number in numbers]
            return {
                "graph": graph.store(blobs),
                "size": size + sum(region.size for region in regions),
                "regions": numbers,
                "contents": store_regions(regions, blobs) if regions else None,
                "replaced": blobs.put([marshal.dumps(sorted(changes.replaced), 2)]),
                "touched": sorted(self.touched),
                # These still name the same object, which is one of the replaced.
                "succeeded": [
                    k for k, v in self.values.items() if v is self._before.get(k, MISSING)
                ],
                "deleted": sorted(self.deleted),
                "lost": self.lost,
                "imports": self._imports(),
                "surroundings": blobs.put([marshal.dumps(surroundings, 2)]),
                "scalars": self._scalars(),
            }

    def _find_variables(self, source: str, completed: bool) -> None:
        namespace, before = self.namespace, self._before
        keys = {*variables.user_names(namespace), *before}
        keys |= variables.assigned_attributes(namespace, [source])
        keys |= self._changed_after_import()
        now = {key: variables.lookup(namespace, key) for key in sorted(keys)}
        certain = self.inherited.union(self.inputs["certain"] if completed else ())
        replaced = {id(self.baseline.objects[n]) for n in self.baseline.changes.replaced}
        self.deleted = {key for key in before if now[key] is MISSING}
        if completed:
            self.deleted |= {name for name in self.inputs["deleted"] if name not in namespace}
        self.values = {
            key: value
            for key, value in now.items()
            if value is not MISSING
            and (value is not before.get(key, MISSING) or key in certain or id(value) in replaced)
        }
        clean: set[int] = set()
        self.touched = {key for key in before if self.baseline.is_touched(before[key], clean)}

    def _restrict(self, only: Sequence[str], extras: dict[str, Any]) -> None:
        for name in only:
            if name in self.namespace:
                self.values[name] = self.namespace[name]
            elif ERROR not in extras and name not in self.deleted:
                self.lost[name] = "the cell never assigned it"
        self.values = {name: value for name, value in self.values.items() if name in only}
        self.deleted &= set(only)
        self.baseline.restrict_to([*self.values.values(), *extras.values()])
        clean: set[int] = set()
        self.touched = {k for k in self.touched if self.baseline.is_touched(self._before[k], clean)}

    def _imports(self) -> list[str]:
        """The submodules that `import a.b` loaded, under a name that is coming back."""
        bound = {value.__name__ for value in self.values.values() if type(value) is ModuleType}
        named = [name for name in self.inputs["import_statements"] if name in sys.modules]
        named = [name for name in named if name != MPI or not self._keeps_mpi]
        return [name for name in named if name.partition(".")[0] in bound]

    def _context(self) -> Context:
        baseline = self.baseline
        return Context(
            self.namespace,
            MemoryWriter(baseline.index),
            baseline.known,
            returning=True,
            gradients=True,
            keeps_mpi=self._keeps_mpi,
        )

    def _write_until_it_works(self) -> GraphWriter:
        while True:
            graph, key = GraphWriter(self._context()), PATCHES
            try:
                for key, value in self.values.items():
                    graph.add(key, value)
                key = PATCHES
                graph.add(key, self._patches(Pickler(patches.Discard(), graph.context)))
                return graph
            except Exception as error:
                if is_too_deep(error):
                    return with_deep_stack(self._write_until_it_works)
                if key != PATCHES:
                    del self.values[key]
                    if not key.startswith("<") or (key == LAST and self._is_function):
                        self.lost[key] = why_unpicklable(error)
                elif not self._drop_failing_patches():
                    raise

    def _patches(self, pickler: Pickler) -> list[Patch]:
        numbers = sorted(self.baseline.changes.patched - self._unpatched, reverse=True)
        # Later numbers were met deeper in the graph: parts are patched before what holds them.
        return [self._trimmed.get(n) or self.baseline.patch(n, pickler) for n in numbers]

    def _fault(self, value: Any) -> str | None:
        context = self._context()
        context.gradients = False
        try:
            Pickler(patches.Discard(), context).dump(value)
        except Exception as error:
            return why_unpicklable(error)
        return None

    def _drop_failing_patches(self) -> bool:
        pickler, dropped = Pickler(patches.Discard(), self._context()), False
        for number in self.baseline.changes.patched - self._unpatched - self._trimmed.keys():
            try:
                fault = self._fault(patch := self.baseline.patch(number, pickler))
            except Exception as error:
                fault, patch = why_unpicklable(error), (patches.refill, None, None)
            if fault:
                dropped = True
                label, (trimmed, parts) = self._label(number), self._trim(patch)
                if trimmed and not self._fault(trimmed):
                    self._trimmed[number] = trimmed
                    self.lost |= {f"{label}{part}": fault for part in parts}
                else:
                    self._unpatched.add(number)
                    self.lost[f"the changes to {label}"] = fault
        return dropped

    def _trim(self, patch: Patch) -> tuple[Patch | None, list[str]]:
        """The patch without the entries or attributes that cannot travel, and their names."""
        function, target, payload = patch
        if function is patches.refill and type(target) is dict:
            bad = [key for key, value in payload if self._fault(value)]
            kept = [pair for pair in payload if pair[0] not in bad]
            return (function, target, kept), [f"[{key!r}]" for key in bad]
        if function in (patches.set_attributes, patches.restate) and type(payload[1]) is dict:
            bad = [name for name, value in payload[1].items() if self._fault(value)]
            state = {name: value for name, value in payload[1].items() if name not in bad}
            return (function, target, (payload[0], state, *payload[2:])), [f".{n}" for n in bad]
        return None, []

    def _label(self, number: int) -> str:
        value = self.baseline.objects[number]
        for key, each in self._before.items():
            if each is value:
                return variables.display_name(key)
        holders = [
            key for key in sorted(self.touched) if self.baseline.holds(self._before[key], number)
        ]
        return f"a {type(value).__name__} in {', '.join(holders) or 'the inputs'}"

    def _scalars(self) -> dict[str, Any]:
        """For a sweep's table, which can then be shown without unpickling anything."""
        scalars = {}
        values = {k: v for k, v in self.values.items() if k != LAST or self._is_function}
        if type(values.get(LAST)) is dict:
            values = {key: value for key, value in values[LAST].items() if isinstance(key, str)}
        for key, value in values.items():
            library = type(value).__module__.partition(".")[0]
            if library in ("numpy", "torch") and getattr(value, "shape", None) == ():
                value = value.item() if not getattr(value, "is_meta", False) else None
            small = type(value) is int and value.bit_length() < 512
            short = type(value) is str and len(value) <= _MAX_SCALAR_TEXT
            if (small or short or type(value) in (bool, float)) and ":" not in key:
                scalars["result" if key == LAST else key] = value
        return scalars
