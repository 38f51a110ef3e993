"""PyTorch, which takes several files: this record, and what it names."""

from ...context import Reducer
from ..base import Library, Settings, lazy
from ..ranks import Ranks
from . import generators, idioms, profiler, registrations, scripted, settings, stepping, tensors

distributed = lazy(f"{__name__}.distributed")


def reducer_for(kind: type) -> Reducer | None:
    found = scripted.reducer_for(kind) or registrations.reducer_for(kind)
    return found or profiler.reducer_for(kind) or tensors.reducer_for(kind)


LIBRARY = Library(
    "torch",
    oldest="2.1",
    reducer_for=reducer_for,
    former_modules={"tensors": tensors.__name__},
    is_immutable=tensors.is_immutable,
    internal_modules=("torch.storage",),
    as_scalar=tensors.as_scalar,
    settings={
        "torch": Settings("torch", settings.read_settings, settings.write_settings),
        "torch.random": Settings(
            "torch",
            settings.read_generators,
            settings.write_generators,
            lambda torch, seed: torch.manual_seed(seed),
        ),
    },
    left_alone=settings.LEFT_ALONE,
    registrations=registrations.operators,
    ranks=Ranks(
        after_cell=lambda gathering: distributed.after_cell(gathering),
        before_cell=lambda gathering: distributed.before_cell(gathering),
    ),
    generators=generators.GENERATORS,
    training=stepping.TRAINING,
    probes=idioms.PROBES,
)
