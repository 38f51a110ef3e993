"""PyTorch, which takes several files: this record, and what it names."""

from ...context import Reducer
from ..base import Library, Settings, Values, lazy
from ..ranks import Ranks
from . import generators, idioms, profiler, registrations, scripted, settings, stepping, tensors

distributed = lazy(f"{__name__}.distributed")


def reducer_for(kind: type) -> Reducer | None:
    found = scripted.reducer_for(kind) or registrations.reducer_for(kind)
    return found or profiler.reducer_for(kind) or tensors.reducer_for(kind)


def _first_group(optimizer: Values) -> Values:
    """With only the options that people choose."""
    group = optimizer["param_groups"][0]
    return {key: group[key] for key in ("lr", "momentum", "betas", "weight_decay") if key in group}


LIBRARY = Library(
    "torch",
    oldest="2.1",
    reducer_for=reducer_for,
    former_modules={"tensors": tensors.__name__},
    is_immutable=tensors.is_immutable,
    internal_modules=("torch.storage",),
    as_scalar=tensors.as_scalar,
    shown_fields={
        "Optimizer": _first_group,
        "DataLoader": lambda fields: {"batch_size": fields["batch_size"]},
    },
    shown_as_text=("dtype", "device"),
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
