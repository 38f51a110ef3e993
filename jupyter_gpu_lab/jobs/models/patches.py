"""What a model's job had done to libraries. It is not kept, so `load` says when it is missing."""

from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import Any

from ...debug import suppress
from ...state.analysis.code import fingerprint
from ...state.analysis.variables import display_name
from ...state.setup.describing import describe
from ...state.setup.effects import Target
from ...state.setup.entries import Entry, entries_at
from ...state.setup.places import Place
from ...state.setup.searching import with_dependencies
from ...state.setup.shipment import Shipment, Table
from .records import Patch


def patches_in(
    assigned: dict[str, Any], shipments: Iterable[Shipment], packages: set[str]
) -> list[Patch]:
    """Those to these packages and what they import. `assigned` are libraries' variables, by key.

    Where the job changed what the notebook had set, the job's counts.
    """
    found: dict[tuple[Target, str], tuple[str, str]] = {}
    for shipment in shipments:
        for table in shipment.tables:
            for slot, digest in _digests_in(table):
                found[table.target, slot] = table.cause.label, digest
    for key, value in assigned.items():
        module, _, path = key.partition(":")
        *steps, name = path.split(".")
        entry = Entry(Target(Place(module, tuple(steps)), name), name, value)
        found[entry.target, entry.slot] = f"{display_name(key)} = ...", _digest_of(entry)
    used = packages | with_dependencies(packages) if found else packages
    return [
        Patch(label=label, module=holder.module, steps=[*holder.steps], part=part, digest=digest)
        for ((holder, part), _), (label, digest) in found.items()
        if holder.package in used
    ]


def _digests_in(table: Table) -> Iterator[tuple[str, str]]:
    """The entries that the user's code made or named, and not the library's own."""
    yield from ((each.slot, each.digest) for each in table.packed if each.is_named)
    yield from ((entry.slot, _digest_of(entry)) for entry in table.live)


def _digest_of(entry: Entry) -> str:
    """A function goes by its code, since under `wraps` it has the name of the one it replaces.

    A hook's number is left out, since it depends on how many came before it.
    """
    value = entry.value
    if type(value) is FunctionType:
        value = fingerprint(value.__code__), value.__defaults__
    return describe((None if isinstance(entry.key, int) else entry.key, value)).digest


def labels_of(patches: Iterable[Patch]) -> str:
    return ", ".join(dict.fromkeys(f"`{patch['label']}`" for patch in patches))


def is_in_effect(patch: Patch) -> bool:
    target = Target(Place(patch["module"], tuple(patch["steps"])), patch["part"])
    with suppress(Exception):  # it looks into objects of any class
        return any(patch["digest"] in (e.digest, _digest_of(e)) for e in entries_at(target))
    return False
