"""What `hardware` and `postmortem` need of the library whose tensors follow a device: PyTorch.

`idioms` holds names only. Call the functions only while `in_use()`.
"""

from .torch import LIBRARY, idioms
from .torch.inspecting import copy_to_inspect
from .torch.moves import (
    Mover,
    continue_stream,
    copy_to,
    digest,
    host_copy,
    settle,
    settle_optimizers,
)
from .torch.objects import (
    Reach,
    as_device,
    as_dtype,
    describe,
    for_this_rank,
    has_weights,
    is_as_placed,
    is_generator,
    is_here,
    is_tensor,
    movable_in,
    on_several_devices,
    read_special,
    write_special,
)

__all__ = [
    "Mover",
    "Reach",
    "as_device",
    "as_dtype",
    "continue_stream",
    "copy_to",
    "copy_to_inspect",
    "describe",
    "digest",
    "for_this_rank",
    "has_weights",
    "host_copy",
    "idioms",
    "in_use",
    "is_as_placed",
    "is_generator",
    "is_here",
    "is_tensor",
    "movable_in",
    "on_several_devices",
    "read_special",
    "settle",
    "settle_optimizers",
    "write_special",
]


def in_use() -> bool:
    """Whether the user has loaded it, in a version that we support."""
    return LIBRARY.is_loaded and LIBRARY.is_supported
