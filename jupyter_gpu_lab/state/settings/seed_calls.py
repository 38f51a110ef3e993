"""Reads what the notebook's cells show of seeding. A generator's own state can leave doubt."""

import sys
from functools import lru_cache
from typing import Any

from ...debug import suppress
from ...patterns import lazy_pattern
from ..libraries.base import Settings, Values
from ..libraries.ranks import Seeds

_LONG_NUMBER = lazy_pattern(r"(?<![.\w])(?:0[xX][\da-fA-F_]{10,40}|[1-9][\d_]{11,52})\b")
_COMMENT = lazy_pattern(r"#.*")
_CALL = lazy_pattern(r"(?<![.\w])(?<!def )([\w.]{0,80}(?:seed\w{0,20}|Random))\(\s*(None\s*\)|\))?")
_SEEDS_ALL = lazy_pattern(r"(set|fix)_\w*seeds?|seed_(everything|all)")
_SUBMITTED = "get_ipython().run_cell_magic('submit'"

# What another process has told us, and the seeds that we chose ourselves.
_long: set[int] = set()
_calls: dict[str, bool] = {}


def _meaning(function: str, has_seed: bool) -> dict[str, bool]:
    """What a call of this dotted name adds to `Seeds.calls`."""
    name = function.rpartition(".")[2]
    if function == "random.seed":
        return {"random": has_seed}
    if function.endswith(".random.seed"):
        return {"numpy.random": has_seed}
    if _SEEDS_ALL.fullmatch(name):
        return {"random": True, "numpy.random": True}
    if name in ("Random", "seed"):  # we cannot tell for which object
        return {f"{name}(seed)" if has_seed else f"{name}()": True}
    return {}


@lru_cache(8192)
def _seeds_in(cell: str) -> Seeds:
    """A submitted cell's calls do not count, since it may never have been pulled."""
    long, calls = set(), dict[str, bool]()
    for number in _LONG_NUMBER.findall(cell):
        with suppress(ValueError):
            long.add(int(number, 0))
    if ("seed" in cell or "Random" in cell) and not cell.startswith(_SUBMITTED):
        for function, is_empty in _CALL.findall(_COMMENT.sub("", cell)):
            calls |= _meaning(function, not is_empty)
    return Seeds(frozenset(long), calls)


def known_seeds() -> Seeds:
    long, calls = set(_long), dict(_calls)
    ipython = sys.modules.get("IPython")
    history = getattr(ipython and ipython.get_ipython(), "history_manager", None)
    for seeds in map(_seeds_in, history.input_hist_parsed if history else ()):
        long |= seeds.long
        calls |= seeds.calls
    return Seeds(frozenset(long), calls)


def note_chosen(seed: int) -> None:
    """For a long seed that follows from a seeded generator."""
    _long.add(seed)


def _read(_: Any) -> Values:
    seeds = known_seeds()
    return {"long": sorted(seeds.long), "calls": seeds.calls}


def _write(_: Any, values: Values) -> None:
    _long.update(values.get("long", ()))
    _calls.update(values.get("calls", {}))


GROUP = "seeds"
SETTINGS = Settings("sys", _read, _write)
