"""Tells a seeded random generator from one that the system started, and restarts the second kind.

A job's ranks and tasks all get copies of the notebook's generators. As separate processes they
would have drawn alike from a seeded one, and differently from any other. So the others are
restarted: on a stream that follows from their state and a label, so that a rerun repeats it, and
in a way that still looks unseeded, so that the next job tells them apart again.
"""

import hashlib
import random
import re
import sys
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from ...debug import suppress
from .. import libraries
from ..libraries import mersenne
from ..libraries.base import Settings, Values
from ..libraries.ranks import Generators, Seeds

_STATE_BYTES = 624 * 4
_LONG_NUMBER = re.compile(r"\b(?:0[xX][\da-fA-F_]{10,40}|[1-9][\d_]{11,52})\b")
_SEEDING_CALL = re.compile(
    r"^[^#\n]*?(?<!def )\b((?:\w+\.)*\w*(?:seed\w*|Random))\(\s*(None\s*\)|\))?", re.M
)
_SEEDS_ALL = re.compile(r"(set|fix)_\w*seeds?|seed_(everything|all)")
_SUBMITTED = "get_ipython().run_cell_magic('submit'"

# What another process has told us, and the seeds that we chose ourselves.
_long: set[int] = set()
_last_calls: dict[str, bool] = {}


def _seeded_by(function: str, has_seed: bool) -> list[str]:
    """What a call of this dotted name seeds, as keys of `Seeds.last_calls`.

    We cannot tell which object a call was for, so of those only the ones with no seed count.
    """
    name = function.rpartition(".")[2]
    if function == "random.seed":
        return ["random"]
    if function.endswith(".random.seed"):
        return ["numpy.random"]
    if _SEEDS_ALL.fullmatch(name):
        return ["random", "numpy.random"]
    return [] if has_seed else {"Random": ["Random"], "seed": ["other"]}.get(name, [])


@lru_cache(8192)
def _seeds_in(cell: str) -> Seeds:
    long, calls = set(), {}
    for number in _LONG_NUMBER.findall(cell):
        with suppress(ValueError):
            long.add(int(number, 0))
    if ("seed" in cell or "Random" in cell) and not cell.startswith(_SUBMITTED):
        for statement in cell.split(";"):
            for function, is_empty in _SEEDING_CALL.findall(statement):
                has_seed = not is_empty or bool(_SEEDS_ALL.search(function))
                calls |= dict.fromkeys(_seeded_by(function, has_seed), has_seed)
    return Seeds(frozenset(long), calls)


def _known_seeds() -> Seeds:
    long, calls = set(_long), dict(_last_calls)
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    for seeds in map(_seeds_in, shell.history_manager.input_hist_parsed if shell else ()):
        long |= seeds.long
        calls |= seeds.last_calls
    return Seeds(frozenset(long), calls)


def _read(_: Any) -> Values:
    seeds = _known_seeds()
    return {"long": sorted(seeds.long), "calls": seeds.last_calls}


def _write(_: Any, values: Values) -> None:
    _long.update(values.get("long", ()))
    _last_calls.update(values.get("calls", {}))


GROUP = "seeds"
SETTINGS = Settings("sys", _read, _write)


def note_chosen(seed: int) -> None:
    """For a long seed that follows from a seeded generator."""
    _long.add(seed)


def _is_pythons_seeded(generator: random.Random, seeds: Seeds) -> bool:
    found = mersenne.was_seeded(random.Random.getstate(generator)[1][:-1])
    if found is not None:
        return found
    if generator is _PYTHONS.default():
        return seeds.last_calls.get("random", False)
    return seeds.last_calls.get("Random", True)


_PYTHONS = Generators(
    group="random",
    default=lambda: vars(random)["_inst"],
    kinds=lambda: (random.Random,),
    state=random.Random.getstate,
    is_seeded=_is_pythons_seeded,
    restart=lambda generator, entropy: random.Random.seed(generator, int.from_bytes(entropy)),
)
_ALL = [_PYTHONS, *(each.generators for each in libraries.ALL if each.generators)]
_BY_GROUP = {each.group: each for each in _ALL}


def _restart(kind: Generators, generator: Any, label: str) -> None:
    text = f"{kind.state(generator)!r} {label}"
    kind.restart(generator, hashlib.shake_256(text.encode()).digest(_STATE_BYTES))


def is_seeded(group: str) -> bool:
    """Of a global generator. Where that cannot be told it counts as seeded, and is left alone."""
    with suppress(Exception):
        kind = _BY_GROUP[group]
        return kind.is_seeded(kind.default(), _known_seeds())
    return True


def restart(group: str, label: str) -> None:
    """Move a global generator to another stream, on which it counts as unseeded."""
    kind = _BY_GROUP[group]
    _restart(kind, kind.default(), label)


class GeneratorObjects:
    """The generators among some objects, without the global ones."""

    def __init__(self, objects: Iterable[Any]) -> None:
        objects, self._found = list(objects), []
        classes = set(map(type, objects))
        for kind in _ALL:
            if not (kind is _PYTHONS or _is_imported(kind)):
                continue
            if wanted := {each for each in classes if issubclass(each, kind.kinds())}:
                wanted.discard(random.SystemRandom)  # it has no state
                found = [each for each in objects if type(each) in wanted]
                self._found += [(kind, each) for each in found if each is not kind.default()]

    def unseeded(self) -> list[Any]:
        return [each for _, each in self._unseeded()]

    def restart_unseeded(self, label: str) -> None:
        for kind, each in self._unseeded():
            _restart(kind, each, label)

    def restart_all(self, label: str) -> None:
        for kind, each in self._found:
            _restart(kind, each, label)

    def _unseeded(self) -> list[tuple[Generators, Any]]:
        seeds = _known_seeds()
        return [(kind, each) for kind, each in self._found if not kind.is_seeded(each, seeds)]


def _is_imported(kind: Generators) -> bool:
    groups = (each.settings[kind.group] for each in libraries.ALL if each.generators is kind)
    return next(groups).module in sys.modules
