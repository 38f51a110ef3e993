"""Tells a seeded random generator from one that the system started, and restarts the second kind.

A job's ranks and tasks all get copies of the notebook's generators. As separate processes they
would have drawn alike from a seeded one, and differently from any other. So the others are
restarted: on a stream that follows from their state and a label, so that a rerun repeats it, and
in a way that still looks unseeded, so that the next job tells them apart again.
"""

import random
import sys
from collections.abc import Iterable
from typing import Any

from ...debug import suppress
from .. import libraries
from ..libraries import mersenne
from ..libraries.ranks import Generators, Seeds
from .seed_calls import known_seeds

_STATE_BYTES = 624 * 4


def _is_pythons_seeded(generator: random.Random, seeds: Seeds) -> bool:
    found = mersenne.was_seeded(random.Random.getstate(generator)[1][:-1])
    if found is not None:
        return found
    if generator is _PYTHONS.default():
        return seeds.calls.get("random", False)
    return "Random(seed)" in seeds.calls and "Random()" not in seeds.calls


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
    import hashlib  # which loads OpenSSL, and few jobs come here

    text = f"{kind.state(generator)!r} {label}"
    kind.restart(generator, hashlib.shake_256(text.encode()).digest(_STATE_BYTES))


def is_seeded(group: str) -> bool:
    """Of a global generator. Where that cannot be told it counts as seeded, and is left alone."""
    with suppress(Exception):
        kind = _BY_GROUP[group]
        return kind.is_seeded(kind.default(), known_seeds())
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
        seeds = known_seeds()
        return [(kind, each) for kind, each in self._found if not kind.is_seeded(each, seeds)]


def _is_imported(kind: Generators) -> bool:
    groups = (each.settings[kind.group] for each in libraries.ALL if each.generators is kind)
    return next(groups).module in sys.modules
