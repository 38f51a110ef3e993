"""NumPy's random generators. Each draws from a bit generator, which remembers how it was seeded."""

from typing import Any

from ..context import Context, Reduced
from . import mersenne
from .base import Settings, Values, lazy
from .ranks import Generators, Seeds

random = lazy("numpy.random")

_ENTROPY_BITS = range(97, 129)  # the length of what the system gives, less its leading zeros


def _bits_of(generator: Any) -> Any:
    return getattr(generator, "_bit_generator", generator)


def _default() -> Any:
    return _bits_of(random.mtrand._rand)


def _entropy(bits: Any) -> Any:
    """None after `np.random.seed` or `RandomState(seed)`, which keep no record."""
    return getattr(bits._seed_seq, "entropy", None)


def _is_seeded(generator: Any, seeds: Seeds) -> bool:
    bits = _bits_of(generator)
    entropy = _entropy(bits)
    if type(entropy) is int:
        return entropy.bit_length() not in _ENTROPY_BITS or entropy in seeds.long
    if entropy is not None or not isinstance(bits, random.MT19937):
        return True
    words = tuple(bits.state["state"]["key"].tolist())
    if bits is _default() and seeds.calls.get("numpy.random") is False:
        return bool(mersenne.was_seeded(words))
    return mersenne.was_seeded(words, twists=0) is not False


def _state(generator: Any) -> object:
    state = _bits_of(generator).state["state"]
    return {key: each.tolist() if hasattr(each, "tolist") else each for key, each in state.items()}


def _restart(generator: Any, entropy: bytes) -> None:
    """Through its constructor, so that what it spawns is new too."""
    bits = _bits_of(generator)
    bits.__init__(int.from_bytes(entropy[:16]) | 2**127)
    if bits is _default():
        generator = random.mtrand._rand
    if isinstance(generator, random.RandomState):  # it may have a normal variate in hand
        generator.set_state(bits.state | {"has_gauss": 0, "gauss": 0.0})


def _set_origin(bits: Any, seed: Any) -> None:
    """Change its record of how it was seeded, and not its stream."""
    state = bits.state
    if seed is None and isinstance(bits, random.MT19937):
        bits._legacy_seeding(0)
    else:
        bits.__init__(0 if seed is None else seed)
    bits.state = state


def reduce_generator(context: Context, generator: Any) -> Reduced:
    """Before NumPy 2, a pickled generator forgets how it was seeded."""
    maker, arguments, state = generator.__reduce__()
    if any(isinstance(each, random.BitGenerator) for each in arguments):
        return NotImplemented
    return maker, arguments, (state, _bits_of(generator)._seed_seq), None, None, _set_state


def _set_state(generator: Any, saved: tuple) -> None:
    state, origin = saved
    generator.__setstate__(state)
    _set_origin(_bits_of(generator), origin)


def _read_origin(module: Any) -> Values:
    return {"entropy": _entropy(_default())}


ORIGIN = Settings(
    "numpy.random", _read_origin, lambda module, values: _set_origin(_default(), values["entropy"])
)
GENERATORS = Generators(
    group="numpy.random",
    default=_default,
    kinds=lambda: (random.RandomState, random.Generator, random.BitGenerator),
    state=_state,
    is_seeded=_is_seeded,
    restart=_restart,
)
