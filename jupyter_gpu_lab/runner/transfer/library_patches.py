"""Makes libraries behave in a job as they do in a notebook."""

import os
import pickle
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

from ...state import libraries
from ...state.analysis.user_modules import SnapshotFinder
from ...state.importing import after_import


def install(finder: SnapshotFinder, several_ranks: bool) -> None:
    after_import("tqdm.notebook", _bars_without_widgets)
    after_import("tqdm.autonotebook", _prefer_notebook_bars)
    after_import("multiprocessing.reduction", _send_definitions_to_spawned)
    after_import("multiprocessing.spawn", lambda spawn: _share_snapshot(spawn, finder))
    if several_ranks:
        after_import("torch", _select_gpu)
    if "TORCHELASTIC_RUN_ID" in os.environ:
        for library in libraries.ALL:
            if library.ranks:
                library.ranks.patch()
        del sys.ps1  # Lightning refuses DDP wherever it sees a prompt


def _select_gpu(torch: Any) -> None:
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())


def _bars_without_widgets(module: Any) -> None:
    """A widget needs a live kernel, so draw the bar as a display that is updated."""
    import html  # most jobs draw no bar

    from IPython.display import display
    from tqdm.std import tqdm

    class Bar(tqdm):
        handle = None

        def __init__(self, *arguments: Any, **options: Any) -> None:
            options.pop("display", None)
            options["disable"] = bool(options.get("disable"))
            super().__init__(*arguments, **options | {"gui": True})
            if not self.disable:
                self.sp = self.display
                self.display()

        def display(self, *_: Any, **__: Any) -> None:
            plain = self.format_meter(**self.format_dict | {"ncols": None, "ascii": False})
            left, right = (
                html.escape(self.format_meter(**self.format_dict | {"bar_format": part}))
                for part in ("{l_bar}", "{r_bar}")
            )
            bar = f'<progress value="{self.n}" max="{self.total}"></progress>'
            markup = f"{left[:-1]} {bar} {right[1:]}" if self.total else html.escape(plain)
            self._show({"text/plain": plain, "text/html": markup})

        def _show(self, bundle: dict[str, str]) -> None:
            if self.handle is None:
                self.handle = display(bundle, raw=True, display_id=True)
            else:
                self.handle.update(bundle, raw=True)

        def clear(self, *_: Any, **__: Any) -> None: ...

        def close(self) -> None:
            if not getattr(self, "disable", True):
                self.disable = True
                self._decr_instances(self)
                self.display() if self.leave else self._show({"text/plain": ""})

    Bar.__name__ = Bar.__qualname__ = "tqdm_notebook"
    Bar.__module__ = module.__name__
    module.tqdm = module.tqdm_notebook = Bar


def _prefer_notebook_bars(auto: Any) -> None:
    from tqdm import notebook

    auto.tqdm, auto.trange = notebook.tqdm, notebook.trange


def _send_definitions_to_spawned(reduction: Any, is_worker: bool = False) -> None:
    """A spawned worker cannot import the notebook, so its functions and classes go by value."""

    def reducer_override(_: Any, value: Any) -> Any:
        spawned = {"multiprocessing.popen_spawn_posix", "multiprocessing.popen_forkserver"}
        if (
            isinstance(value, type | FunctionType)
            and value.__module__ == "__main__"
            and (is_worker or not spawned.isdisjoint(sys.modules))
        ):
            import cloudpickle

            return _definition, (value.__qualname__, cloudpickle.dumps(value))
        return NotImplemented

    reduction.ForkingPickler.reducer_override = reducer_override


def _definition(name: str, data: bytes) -> Any:
    import multiprocessing.reduction

    main = sys.modules["__main__"]
    if not hasattr(main, "get_ipython"):  # a worker, whose results may be of such classes
        _send_definitions_to_spawned(multiprocessing.reduction, is_worker=True)
    if not name.isidentifier():
        return pickle.loads(data)
    if not hasattr(main, name):
        setattr(main, name, pickle.loads(data))
    return getattr(main, name)


class _Installs:
    """Unpickling this in a spawned worker installs the finder there."""

    def __init__(self, finder: SnapshotFinder) -> None:
        self._finder = finder

    def __reduce__(self) -> tuple:
        return SnapshotFinder.install, (self._finder,)


def _share_snapshot(spawn: Any, finder: SnapshotFinder) -> None:
    prepare: Callable[[str], dict] = spawn.get_preparation_data
    if finder.snapshot:
        spawn.get_preparation_data = lambda name: prepare(name) | {"gpulab": _Installs(finder)}
