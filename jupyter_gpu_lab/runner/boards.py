"""Points TensorBoard's writers at the job's log folder, and sees that they finish writing.

Their scalars also become the job's curves, with `--tensorboard` or without.
"""

import functools
import os
import sys
import weakref
from pathlib import Path
from typing import Any

from ..debug import suppress
from ..state.importing import after_import

_FLUSH_SECONDS = 2
_FLUSH_POSITION = 4  # of `flush_secs`, among a writer's arguments
_FOLDER_KEYWORDS = ("log_dir", "logdir")  # torch's, and tensorboardX's
_REPORTING = f"{__package__}.reporting"  # most jobs never load it
_writers: weakref.WeakSet[Any] = weakref.WeakSet()
_tensorflow_writers: weakref.WeakSet[Any] = weakref.WeakSet()


def install() -> None:
    after_import("torch.utils.tensorboard.writer", _adapt)
    after_import("tensorboardX.writer", _adapt)
    after_import("tensorboard.summary.writer.event_file_writer", _adapt_file_writer)
    after_import("tensorboardX.event_file_writer", _adapt_file_writer)
    after_import("tensorflow.python.ops.summary_ops_v2", _adapt_tensorflow)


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


def _adapt_file_writer(module: Any) -> None:
    """Scalars are copied as they are added. So they show at once, and outlast their event file."""
    from ..store.curves.events import scalars_in
    from . import reporting

    opener = getattr(module, "EventsWriter", module.EventFileWriter)  # the former is tensorboardX's
    make, add = opener.__init__, module.EventFileWriter.add_event

    @functools.wraps(make)
    def __init__(self: Any, *arguments: Any, **options: Any) -> None:
        make(self, *arguments, **options)
        with suppress(OSError, AttributeError):  # such as a URL, which is no file
            reporting.note(copied=os.path.basename(self._file_name))
            _link(Path(self._file_name))

    @functools.wraps(add)
    def add_event(self: Any, event: Any) -> None:
        add(self, event)
        reporting.add_point(event.step, scalars_in(event), os.path.abspath(self.get_logdir()))

    opener.__init__, module.EventFileWriter.add_event = __init__, add_event


def _adapt_tensorflow(module: Any) -> None:
    """It writes from C++, perhaps in a graph, so all that we can note is where its file is."""
    from . import reporting

    writer: Any = getattr(module, "_ResourceSummaryWriter", None)
    if writer is None:  # it is private. With --tensorboard, the reader still finds the job's files
        return
    make = writer.__init__

    @functools.wraps(make)
    def __init__(
        self: Any, create_fn: Any, init_op_fn: Any, *arguments: Any, **options: Any
    ) -> None:
        folder, before = Path(), None
        with suppress(OSError, AttributeError, KeyError, TypeError):
            folder = Path(os.fsdecode(init_op_fn.keywords["logdir"].numpy())).absolute()
            before = _own_event_files(folder)
            init_op_fn.keywords["flush_millis"] = _FLUSH_SECONDS * 1000  # and not two minutes
        make(self, create_fn, init_op_fn, *arguments, **options)
        _tensorflow_writers.add(self)
        for file in () if before is None else _own_event_files(folder) - before:
            reporting.note(events=str(file))
            with suppress(OSError):
                _link(file)

    writer.__init__ = __init__


def _own_event_files(folder: Path) -> set[Path]:
    return set(folder.glob(f"events.out.tfevents.*.{os.getpid()}.*"))


def _link(file: Path) -> None:
    """A file that the code puts in a folder of its choice gets a link in the job's log folder.

    It is the file that is linked, and not its folder, since other jobs may write there too. Its run
    is named as the code named it: from the working directory, if it lies in that.
    """
    if not (folder := os.environ.get("GPULAB_TENSORBOARD")):
        return
    file, logs = file.resolve(strict=True), Path(folder).resolve()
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
    flush_curves()
    if reporting := sys.modules.get(_REPORTING):
        reporting.save()


def flush_curves() -> None:
    for writer in list(_tensorflow_writers):
        with suppress(Exception):
            writer.flush()
    if reporting := sys.modules.get(_REPORTING):
        reporting.flush()
