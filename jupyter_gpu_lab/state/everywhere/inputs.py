"""In the kernel: the variables that a cell read, kept so that a job can run it on the same ones."""

import ast
import copy
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from ...debug import suppress
from ..analysis import user_modules, variables
from ..analysis.needs import Needs, analyse
from ..context import MISSING, Namespace
from . import snapshot
from .made import Made, numbers_of
from .parts import Kind, differing, is_sequence
from .records import Rewind
from .snapshot import Nodes
from .trials import try_pickling

MAX_COPIED = 2**20  # bytes: of an array or the like, in case it is changed in place later
MAX_KEPT = 64 * 2**20  # bytes: of a value whose name has been assigned again, or deleted


def needs_while_running(python: str) -> Needs:
    """Without what is read only by functions that the cell defines and does not use."""
    tree = ast.parse(python)
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    for node in tree.body:
        is_definition = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
        if is_definition and node.name not in used and not node.decorator_list:  # type: ignore[attr-defined]
            for each in node.body if isinstance(node, ast.ClassDef) else [node]:
                if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef):
                    each.body = [ast.Pass()]
    from IPython.core.inputtransformer2 import TransformerManager

    return analyse(ast.unparse(tree), TransformerManager().transform_cell)


@dataclass
class Inputs:
    values: dict[str, Any] = field(default_factory=dict)  # by key, as they were bound
    borrowed: dict[str, str] = field(default_factory=dict)  # made by an earlier cell: its label
    unsendable: dict[str, str] = field(default_factory=dict)  # why
    large: set[str] = field(default_factory=set)
    released: dict[str, Callable[[], Any]] = field(default_factory=dict)  # gives None once gone
    copies: dict[str, Any] = field(default_factory=dict)
    before: Nodes = field(default_factory=dict)
    after: Nodes = field(default_factory=dict)  # those that the cell changed

    @classmethod
    def gather(
        cls, needs: Needs, namespace: Namespace, earlier: Sequence[Made], changed: set[int]
    ) -> "Inputs":
        """`changed` are the ids of the earlier cells' objects that are no longer as made."""
        self = cls()
        labels = {a: label for each in earlier for a, label in each.labels().items()}
        numbers = numbers_of({a: label for a, label in labels.items() if a not in changed})
        owners = {name: each for each in earlier for name in each.names}
        seen: set[str] = set()
        modules = set(needs.imports)
        while keys := sorted(set(_keys_read(needs, namespace, modules)) - seen):
            seen.update(keys)
            for key in keys:
                if (value := variables.lookup(namespace, key)) is MISSING:
                    continue
                is_borrowed = key in owners and id(value) not in changed
                trial = try_pickling(value, namespace, {} if is_borrowed else numbers)
                if is_borrowed:
                    self.borrowed[key] = owners[key].label(key)
                elif trial.fault is None:
                    self._keep(key, value, trial.size)
                elif key in needs.required and key not in needs.assigned:
                    self.unsendable[key] = trial.fault
                modules |= trial.context.modules
                _add_functions(needs, trial.context.code)
        return self

    def _keep(self, key: str, value: Any, size: int) -> None:
        self.values[key] = value
        if size > MAX_KEPT:
            self.large.add(key)
        elif size <= MAX_COPIED:
            self.copies[key] = MISSING  # until it is known whether it needs one

    def note_before(self, nodes: Nodes) -> None:
        """An open object can be put back part by part. For any other, only a copy will do."""
        self.before, small, self.copies = nodes, self.copies, {}
        for key in small:
            node = nodes.get(id(self.values[key]))
            with suppress(Exception):
                if node and node.kind is Kind.WHOLE:
                    self.copies[key] = copy.deepcopy(node.value)

    def release(self, namespace: Namespace) -> None:
        """Let go of the large values that the notebook has let go of. They may fill a GPU."""
        gone = [k for k in self.large if variables.lookup(namespace, k) is not self.values[k]]
        for key in gone:
            self.large.remove(key)
            try:
                self.released[key] = weakref.ref(self.values.pop(key))
            except TypeError:
                self.released[key] = lambda: None
        if gone:
            self.before = snapshot.under(self.before, self.values.values())
            self.after = {a: node for a, node in self.after.items() if a in self.before}

    def rewinds(self, now: Nodes, remade: set[int]) -> list[Rewind]:
        """`now` are the inputs that have changed. `remade` the ids of made objects that have."""
        rewinds = []
        for address, before in self.before.items():
            if before.kind is not Kind.OPEN or (address not in now and address not in self.after):
                continue
            after, present = self.after.get(address, before).parts, now.get(address, before).parts
            since = differing(after, present) + [k for k, v in after.items() if id(v) in remade]
            own = [key for key in differing(before.parts, after) if key not in since]
            keys = differing(before.parts, present)
            earlier = {key: before.parts[key] for key in keys if key in before.parts}
            absent = [key for key in keys if key not in before.parts]
            is_mixed = since and is_sequence(before.value)  # its items have no keys of their own
            rewinds.append(Rewind(before.value, earlier, absent, [] if is_mixed else own))
        return rewinds

    def keys_holding(self, addresses: set[int]) -> set[str]:
        """The inputs that are, or hold, one of these which cannot be put back part by part."""
        wholes = {address for address in addresses if self.before[address].kind is Kind.WHOLE}
        return {
            key
            for key, value in (self.values.items() if wholes else ())
            if not wholes.isdisjoint(snapshot.under(self.before, [value]))
        }

    def changed_by_the_cell(self) -> set[int]:
        """Not those that it moved to another device, which does no harm a second time."""
        return {a for a, node in self.after.items() if self.before[a].device == node.device}

    def copy_of(self, key: str) -> Any:
        """As it was before the cell, or MISSING. A new one each time, as a pull may change it."""
        is_copy = self.copies.get(key, self.values[key]) is not self.values[key]  # not a logger's
        return copy.deepcopy(self.copies[key]) if is_copy else MISSING


def _keys_read(needs: Needs, namespace: Namespace, modules: set[str]) -> Iterator[str]:
    names = variables.user_names(namespace) if needs.everything else ()
    for name in (*needs.required, *needs.optional, *names):
        if not variables.is_shell_tool(namespace, name):
            yield name
    for package in {name.partition(".")[0] for name in modules}:
        for module in user_modules.loaded_in(package):
            yield from variables.module_keys(module)


def _add_functions(needs: Needs, code: list[CodeType]) -> None:
    for each in code:
        needs.add_function(each)
