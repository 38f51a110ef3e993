"""Python salts the hash of text as it starts, and the order of a set follows the hashes.

A job starts with the notebook's salt where that is known, so that `hash(word) % n` agrees.
"""

import dis
import os
from collections.abc import Iterable
from functools import cache
from types import CodeType
from typing import Any

from ...debug import suppress
from ...store.files import read_starting_environment
from ..analysis.needs import Needs

SEED = "PYTHONHASHSEED"
_NOTEBOOKS_VALUE = "GPULAB_HASH_SEED"
_TAKES_IN_ORDER = ("list", "tuple", "enumerate", "zip", "iter", "map", "join", "fromkeys")
_ITERATES = ("GET_ITER", "LIST_EXTEND", "UNPACK_SEQUENCE", "UNPACK_EX")


def new_seed() -> str:
    return str(int.from_bytes(os.urandom(4)) or 1)


@cache
def _own_seed() -> str | None:
    """Not from os.environ: notebooks often set it there, too late to have any effect."""
    with suppress(OSError):
        if (value := read_starting_environment().get(SEED, "")).isdecimal():
            return value
    return None


@cache
def _jobs_seed() -> str:
    """If the notebook's is unknown, at least its jobs, their ranks and their attempts agree."""
    return _own_seed() or new_seed()


def starting_variables() -> dict[str, str]:
    return {SEED: _jobs_seed(), _NOTEBOOKS_VALUE: os.environ.get(SEED, "")}


def restore_variable() -> None:
    """In a job whose Python has started: the cell sees the variable as the notebook had it."""
    if value := os.environ.pop(_NOTEBOOKS_VALUE, None):
        os.environ[SEED] = value
    elif value is not None:
        os.environ.pop(SEED, None)


def warnings_for(needs: Needs, values: dict[str, Any]) -> list[str]:
    sets = {name: value for name, value in values.items() if type(value) in (set, frozenset)}
    iterated = _iterated_names(needs.code) if sets else set()
    warnings = [
        f"The set {name!r} may be in another order in the job. If that matters, use sorted({name})."
        for name in sorted(sets.keys() & iterated)
        if not _keeps_order(sets[name])
    ]
    user = needs.required.get("hash", "__hash__") or ""
    if not (_own_seed() or "hash" in values or user.endswith("__hash__")):
        warnings.append(
            "hash() of text gives other numbers in the job than here. Use zlib.crc32 or hashlib, "
            f"or start the kernel with {SEED} set."
        )
    return warnings


def _keeps_order(items: set | frozenset) -> bool:
    """A set is loaded by adding its items one by one."""
    same_hash = {int, float, bool, *((str, bytes) if _own_seed() else ())}
    is_known = len(items) < 2 or set(map(type, items)) <= same_hash
    return is_known and list(set(iter(items))) == list(items)


def _iterated_names(codes: Iterable[CodeType]) -> set[str]:
    """Those that are plainly gone through. A test of membership does not depend on the order."""
    names = set()
    for code in codes:
        steps = [step for step in dis.get_instructions(code) if step.opname != "PUSH_NULL"]
        for at, step in enumerate(steps[:-1]):
            if step.opname in ("LOAD_NAME", "LOAD_GLOBAL"):
                before, after = steps[max(at - 2, 0) : at], steps[at + 1]
                is_passed = any(each.argval in _TAKES_IN_ORDER for each in before)
                if is_passed or after.opname in _ITERATES or after.argval == "pop":
                    names.add(step.argval)
    return names
