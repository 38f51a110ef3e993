"""Points TensorBoard's writers at the job's log folder, and sees that they finish writing."""

import functools
import os
import weakref
from typing import Any

from ..debug import suppress
from ..state.importing import after_import

_FLUSH_SECONDS = 2
_writers: weakref.WeakSet[Any] = weakref.WeakSet()


def install() -> None:
    after_import("torch.utils.tensorboard.writer", _adapt)
    after_import("tensorboardX.writer", _adapt)


def _adapt(module: Any) -> None:
    writer = module.SummaryWriter
    make, open_file = writer.__init__, writer._get_file_writer

    @functools.wraps(make)
    def __init__(self: Any, *arguments: Any, **options: Any) -> None:
        if folder := os.environ.get("GPULAB_TENSORBOARD"):
            if not (any(arguments[:1]) or options.get("log_dir") or options.get("logdir")):
                options = {k: v for k, v in options.items() if k not in ("log_dir", "logdir")}
                comment = options.get("comment", "").strip("_-/ ")
                arguments = (os.path.join(folder, comment) if comment else folder, *arguments[1:])
            if len(arguments) < 5:
                options.setdefault("flush_secs", _FLUSH_SECONDS)
        make(self, *arguments, **options)

    def _get_file_writer(self: Any) -> Any:
        _writers.add(self)
        return open_file(self)

    writer.__init__, writer._get_file_writer = __init__, _get_file_writer


def close_writers() -> None:
    """A closed writer opens a new file when it is next used, so it can go back to the notebook."""
    for writer in list(_writers):
        with suppress(Exception):
            writer.close()
