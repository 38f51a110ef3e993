"""The live `%gpus` widget. It reads only while a browser is showing it."""

import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from ..errors import GpulabError
from ..jobs.reports.cluster import Overview
from ..jobs.reports.records import GpuView
from .usage import cluster_bundle, gpu_bundle, with_notes

_STATIC = Path(__file__).with_name("static")
_LEASE_SECONDS = 12  # a visible view renews it every few seconds
_ENTRY = """
export default { render: ({ model, el }) => showInWidget(model, el) };
"""


class LiveView(anywidget.AnyWidget):
    """`read` gives a view of GPUs or of the cluster. `is_busy` says if a cell is running.

    A kernel is not told when an output is cleared or its tab is closed. So the reading thread holds
    a lease, which a view that can be seen renews by a message, and it ends when that runs out.
    """

    _esm = "".join((_STATIC / name).read_text() for name in ("views.js", "widget.js")) + _ENTRY
    _css = (_STATIC / "views.css").read_text()
    data = traitlets.Dict().tag(sync=True)

    def __init__(
        self, read: Callable[[], GpuView | Overview], seconds: float, is_busy: Callable[[], bool]
    ) -> None:
        self._read, self._seconds, self._is_busy = read, seconds, is_busy
        self._lock = threading.Lock()
        self._is_reading = False
        self._lease = 0.0
        super().__init__(data=self._annotated())
        self.on_msg(lambda *_: self._renew())
        self._renew()

    def _annotated(self) -> Any:
        view: Any = self._read()
        return view if "partitions" in view else with_notes(view)

    def _renew(self) -> None:
        with self._lock:
            self._lease = time.monotonic() + _LEASE_SECONDS
            if not self._is_reading and not self._is_over():
                self._is_reading = True
                threading.Thread(target=self._follow, name="gpulab-gpus", daemon=True).start()

    def _is_over(self) -> bool:
        state = self.data.get("state", "running")
        return self.comm is None or state not in ("pending", "running", "unknown")

    def _follow(self) -> None:
        while True:
            time.sleep(self._seconds)
            with self._lock:
                if self._is_busy():  # the browser's renewals are waiting behind the cell
                    self._lease = time.monotonic() + _LEASE_SECONDS
                if time.monotonic() > self._lease or self._is_over():
                    self._is_reading = False
                    return
            try:
                self.data = self._annotated()
            except (GpulabError, OSError) as error:
                self.data = self.data | {"notes": [str(error)]}

    def _repr_mimebundle_(self, **options: Any) -> Any:
        """With a table beside the widget, for saved notebooks and for terminals."""
        view: Any = self.data
        static = cluster_bundle(view) if "partitions" in view else gpu_bundle(view)
        live, metadata = super()._repr_mimebundle_(**options) or ({}, {})
        return live | static, metadata | {"gpulab": {}}
