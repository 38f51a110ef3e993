"""The live `%gpus` widget. It reads only while a browser is showing it."""

import threading
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from ..errors import GpulabError
from ..jobs import notebook
from ..jobs.reports.cluster import Overview
from ..jobs.reports.records import GpuView
from .display import Display
from .gpus import cluster_bundle, gpu_bundle, with_notes

_STATIC = Path(__file__).with_name("static")
_LEASE_SECONDS = 12  # a visible view renews it every few seconds
_ANSWER_SECONDS = 4  # in which a front end that has widgets says so, once the kernel is idle
_TABLE_MINUTES = 10  # a table cannot say that it is seen, so it is redrawn this long after a cell
_PAUSED = "This table is no longer updated. Run its cell again."
_ENTRY = """
export default {
  initialize: ({ model }) => model.send({ seen: true }),
  render: ({ model, el }) => showInWidget(model, el)
};
"""

_newest: deque["LiveView"] = deque(maxlen=6)  # older tables have mostly been cleared


class LiveView(anywidget.AnyWidget):
    """`read` gives a view of GPUs or of the cluster. `is_busy` says if a cell is running.

    A kernel is not told when an output is cleared or its tab is closed. So the reading thread holds
    a lease, which a view that can be seen renews by a message, and it ends when that runs out.

    A front end that never sends one has no widgets, or cannot load ours. It gets a plain table,
    which is redrawn in place.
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
        self._busy_at = time.monotonic()
        self._has_answered = False
        self._display: Display | None = None
        self._table: dict[str, str] | None = None  # as last drawn in the widget's place
        super().__init__(data=self._annotated())
        self.on_msg(lambda *_: self._on_seen())
        self._renew()

    def _ipython_display_(self) -> None:
        self._display = Display(notebook.shell(), {"gpulab": {}})
        self._display.show(self._repr_mimebundle_()[0])
        _newest.append(self)
        self._renew()

    def _on_seen(self) -> None:
        with self._lock:
            self._has_answered = True
            if self._display and self._table:  # it was only slow
                self._table = None
                self._display.update(self._repr_mimebundle_()[0])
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
                    self._busy_at = time.monotonic()
                    self._lease = self._busy_at + _LEASE_SECONDS
                is_seen = time.monotonic() < self._lease and not self._is_over()
                if not (self._redraw_table() or is_seen):
                    self._is_reading = False
                    return
            try:
                self.data = self._annotated()
            except (GpulabError, OSError) as error:
                self.data = self.data | {"notes": [str(error)]}

    def _redraw_table(self) -> bool:
        """For a front end that has not answered. Returns whether there is more to draw."""
        if self._has_answered or not self._display or self.comm is None:
            return False
        idle = time.monotonic() - self._busy_at
        if self._table is None and idle < _ANSWER_SECONDS:
            return True
        table = self._as_table()
        is_paused = idle > _TABLE_MINUTES * 60 or self not in _newest
        if is_paused:
            table["text/plain"] += f"\n{_PAUSED}"
            table["text/html"] += f"<div>{_PAUSED}</div>"
        if table != self._table:
            self._table = table
            self._display.update(table)
        return not (is_paused or self._is_over())

    def _as_table(self) -> dict[str, str]:
        view: Any = self.data
        return cluster_bundle(view) if "partitions" in view else gpu_bundle(view)

    def _repr_mimebundle_(self, **options: Any) -> Any:
        """With a table beside the widget, for saved notebooks and for terminals."""
        live, metadata = super()._repr_mimebundle_(**options) or ({}, {})
        return live | self._as_table(), metadata | {"gpulab": {}}
