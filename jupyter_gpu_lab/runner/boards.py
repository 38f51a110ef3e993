"""Points TensorBoard's writers at the job's log folder, and sees that they finish writing."""

import functools
import os
import weakref
from pathlib import Path
from typing import Any

from ..debug import suppress
from ..state.importing import after_import

_FLUSH_SECONDS = 2
_FLUSH_POSITION = 4  # of `flush_secs`, among a writer's arguments
_FOLDER_KEYWORDS = ("log_dir", "logdir")  # torch's, and tensorboardX's
_writers: weakref.WeakSet[Any] = weakref.WeakSet()


def install() -> None:
    after_import("torch.utils.tensorboard.writer", _adapt)
    after_import("tensorboardX.writer", _adapt)
    after_import(
        "tensorboard.summary.writer.event_file_writer",
        lambda module: _link_files_of(module.EventFileWriter),
    )
    after_import(
        "tensorboardX.event_file_writer", lambda module: _link_files_of(module.EventsWriter)
    )


def _adapt(module: Any) -> None:
    """A writer is noted when it opens its file, and not when it is made: one that came from the
    notebook was unpickled, and never ran `__init__` here."""
    writer = module.SummaryWriter
    make, open_file = writer.__init__, writer._get_file_writer

    @functools.wraps(make)
    def __init__(self: Any, *arguments: Any, **options: Any) -> None:
        if folder := os.environ.get("GPULAB_TENSORBOARD"):
            names_a_folder = any(arguments[:1]) or any(map(options.get, _FOLDER_KEYWORDS))
            if not names_a_folder:
                options = {name: options[name] for name in options if name not in _FOLDER_KEYWORDS}
                comment = options.get("comment", "").strip("_-/ ")
                arguments = (os.path.join(folder, comment) if comment else folder, *arguments[1:])
            if len(arguments) <= _FLUSH_POSITION:
                options.setdefault("flush_secs", _FLUSH_SECONDS)
        make(self, *arguments, **options)

    def _get_file_writer(self: Any) -> Any:
        _writers.add(self)
        return open_file(self)

    writer.__init__, writer._get_file_writer = __init__, _get_file_writer


def _link_files_of(file_writer: Any) -> None:
    """A file that the code puts in a folder of its choice gets a link in the job's log folder.

    It is the file that is linked, and not its folder, since other jobs may write there too.
    """
    make = file_writer.__init__

    @functools.wraps(make)
    def __init__(self: Any, *arguments: Any, **options: Any) -> None:
        make(self, *arguments, **options)
        if folder := os.environ.get("GPULAB_TENSORBOARD"):
            with suppress(OSError, AttributeError):  # such as a URL, which is no file
                _link(Path(self._file_name).resolve(strict=True), Path(folder).resolve())

    file_writer.__init__ = __init__


def _link(file: Path, logs: Path) -> None:
    """Its run is named as the code named it: from the working directory, if it lies in that."""
    if file.is_relative_to(logs):
        return
    start = Path.cwd() if file.is_relative_to(Path.cwd()) else file.anchor
    link = logs / file.relative_to(start)
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(file)


def close_writers() -> None:
    """A closed writer opens a new file when it is next used, so it can go back to the notebook."""
    for writer in list(_writers):
        with suppress(Exception):
            writer.close()
