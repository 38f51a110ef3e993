"""Where a training loop stands, for stopping it between two steps of its optimizer."""

import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from ..base import Training, lazy

torch = lazy("torch")

_OPTIMIZER_FILE = "/torch/optim/optimizer.py"
# Compiled code, and the tracing that makes it, would take our own calls for the model's.
_COMPILERS = (
    "/torch/_dynamo/eval_frame.py",
    "/torch/jit/_trace.py",
    "/torch/fx/_symbolic_trace.py",
)


def _watch_steps(module: Any, on_step: Callable[[FrameType], None]) -> None:
    """Every optimizer calls this empty method after its step, for the profiler's sake.

    A global hook would do the same, but would go back to the notebook beside the cell's own hooks.
    """
    marker = module.Optimizer._optimizer_step_code
    is_compiling = module.is_compiling if hasattr(module, "is_compiling") else _is_compiling

    @functools.wraps(marker)
    def after_step(optimizer: Any) -> None:
        marker(optimizer)
        if not is_compiling():
            on_step(sys._getframe(2))

    module.Optimizer._optimizer_step_code = after_step


def _is_compiling() -> bool:
    return bool(sys.modules["torch"].compiler.is_compiling())


def _is_midway(frame: FrameType) -> bool:
    code = frame.f_code
    is_step = code.co_name == "wrapper" and code.co_filename.endswith(_OPTIMIZER_FILE)
    if is_step or code.co_filename.endswith(_COMPILERS):
        return True
    is_outermost = frame.f_back is None  # so that the GPU is asked once for a whole stack
    return is_outermost and torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def _settle() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def _count_collectives() -> int | None:
    c10d = sys.modules.get("torch.distributed.distributed_c10d")
    groups = list(c10d._world.pg_map) if c10d else []
    return sum(group._get_sequence_number_for_group() for group in groups) if groups else None


TRAINING = Training("torch.optim.optimizer", _watch_steps, _is_midway, _settle, _count_collectives)
