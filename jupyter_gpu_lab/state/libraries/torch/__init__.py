"""PyTorch, which takes several files: this record, and what it names."""

from ..base import Library, Settings
from . import idioms, settings, tensors

LIBRARY = Library(
    "torch",
    oldest="2.1",
    reducer_for=tensors.reducer_for,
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
    probes=idioms.PROBES,
)
