"""PyTorch's random generators. One that nobody seeded has a long random number for its seed."""

from typing import Any

from ..base import lazy
from ..ranks import Generators, Seeds
from . import settings

torch = lazy("torch")

_SHORTEST_RANDOM_SEED = 2**40
_SEED_OF_A_NEW_GENERATOR = 67280421310721  # in every process


def _is_chosen(seed: int, seeds: Seeds) -> bool:
    """A negative seed is kept as an unsigned one."""
    is_short = min(seed, 2**64 - seed) < _SHORTEST_RANDOM_SEED
    return is_short or seed == _SEED_OF_A_NEW_GENERATOR or seed in seeds.long


def _is_seeded(generator: Any, seeds: Seeds) -> bool:
    """Libraries often give a generator of their own a long seed, drawn from a seeded one."""
    may_be_random = generator is torch.default_generator or "seed()" in seeds.calls
    return not may_be_random or _is_chosen(generator.initial_seed(), seeds)


def _restart(generator: Any, entropy: bytes) -> None:
    """The global one takes the GPUs' with it, unless those were seeded on their own."""
    seed, none = int.from_bytes(entropy[:7]) | 2**62, Seeds(frozenset(), {})
    on_gpu = settings.read_generators(torch)["gpu"]
    is_apart = on_gpu and _is_chosen(on_gpu[0], none) and on_gpu[0] != torch.initial_seed()
    if generator is torch.default_generator and not is_apart:
        torch.manual_seed(seed)
    else:
        generator.manual_seed(seed)


GENERATORS = Generators(
    group="torch.random",
    default=lambda: torch.default_generator,
    kinds=lambda: (torch.Generator,),
    state=lambda generator: bytes(generator.get_state().tolist()),
    is_seeded=_is_seeded,
    restart=_restart,
)
