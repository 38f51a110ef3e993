"""Widgets. Their values travel. Their views, observers and click handlers stay in the notebook.

A pull gives the notebook's widget the values that changed, shows them, and calls its observers.
"""

import sys
from typing import Any

from ..context import Context, Reduced, Reducer
from .base import Library, lazy

widgets = lazy("ipywidgets")
traitlets = lazy("traitlets")

# Traits and attributes that tie a widget to its kernel.
_STAYING = frozenset(
    {"comm", "log", "_model_id", "_property_lock", "_states_to_send", "_holding_sync"}
    | {"_trait_values", "_trait_notifiers", "_trait_validators", "_cross_validation_lock"}
    | {"_repr_mimebundle_", "_view_count", "msg_id"}
)


def reducer_for(kind: type) -> Reducer | None:
    if issubclass(kind, widgets.CallbackDispatcher):
        return _reduce_handlers
    return _reduce_widget if issubclass(kind, widgets.Widget) else None


def _reduce_handlers(context: Context, dispatcher: Any) -> Reduced:
    return type(dispatcher), ()


def _reduce_widget(context: Context, widget: Any) -> Reduced:
    names = sorted({*widget.keys, *widget._trait_values} - _STAYING)
    values = {name: getattr(widget, name) for name in names}
    attributes = {k: v for k, v in vars(widget).items() if k not in _STAYING}
    if isinstance(widget, widgets.FileUpload):
        values["value"] = _with_contents(values["value"], bytes)
    observed = [] if context.comparing or context.returning else _observed(widget)
    return _blank, (type(widget),), (values, attributes, observed), None, None, _set_widget


def _with_contents(files: Any, kind: type) -> Any:
    """An upload's contents are memoryviews, which do not pickle."""
    if not isinstance(files, tuple):  # before ipywidgets 8
        return files
    return tuple(type(file)(file, content=kind(file["content"])) for file in files)


def _observers(widget: Any, name: Any) -> list[Any]:
    """Those that were added to it. Its class's own keep its traits in step."""
    added = widget._trait_notifiers.get(name, {})
    found = [*added.get("change", ()), *added.get(traitlets.All, ())]
    return [each for each in found if not isinstance(each, traitlets.EventHandler)]


def _observed(widget: Any) -> list[str]:
    everything = _observers(widget, traitlets.All)
    return [name for name in widget.keys if everything or _observers(widget, name)]


def _blank(kind: Any) -> Any:
    return kind.__new__(kind)


def _set_widget(widget: Any, state: tuple) -> None:
    """The values are stored all at once, since one may be valid only beside another."""
    values, attributes, observed = state
    is_new, stored = "_model_id" not in vars(widget), widget._trait_values
    if isinstance(widget, widgets.FileUpload):
        values = values | {"value": _with_contents(values["value"], memoryview)}
    old = {n: stored.get(n) for n, value in values.items() if not _is_same(stored.get(n), value)}
    vars(widget).update(attributes)
    stored.update(values if is_new else {name: values[name] for name in old})
    if is_new:
        widget._model_id = None
        widget.open()
        if observed:
            widget.observe(_say_that_observers_wait, observed)
        return
    widget.send_state([name for name in old if name in widget.keys])
    for name, value in old.items():
        change = traitlets.Bunch(
            name=name, old=value, new=values[name], owner=widget, type="change"
        )
        for observer in (*_observers(widget, name), *_observers(widget, traitlets.All)):
            observer(change)


def _is_same(one: Any, other: Any) -> bool:
    return one is other or (type(one) is type(other) and (one == other) is True)


def _say_that_observers_wait(change: Any) -> None:
    widget = change.owner
    widget.unobserve(_say_that_observers_wait, [n for n in widget.keys if _is_watched(widget, n)])
    print(
        f"The observers of this {type(widget).__name__} are in the notebook, and run at the pull.",
        file=sys.stderr,
    )


def _is_watched(widget: Any, name: str) -> bool:
    return _say_that_observers_wait in _observers(widget, name)


LIBRARY = Library("ipywidgets", reducer_for=reducer_for)
