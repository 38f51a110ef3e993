"""tqdm. A bar's count and options travel, and each side draws it in its own way."""

from typing import Any

from ..context import Context, Reduced, Reducer
from .base import Library, lazy

std = lazy("tqdm.std")

_DRAWING = frozenset({"fp", "sp", "gui", "pos", "container", "disp", "displayed", "handle"})


def reducer_for(kind: type) -> Reducer | None:
    return _reduce_bar if issubclass(kind, std.tqdm) else None


def _reduce_bar(context: Context, bar: Any) -> Reduced:
    values = {name: value for name, value in vars(bar).items() if name not in _DRAWING}
    if isinstance(values.get("ncols"), str):  # a widget's width
        values["ncols"] = None
    file = getattr(vars(bar).get("fp"), "_wrapped", None)
    return _blank, (type(bar),), (values, None if context.comparing else file), None, None, _set_bar


def _blank(kind: Any) -> Any:
    return std.tqdm.__new__(kind)


def _set_bar(bar: Any, state: tuple) -> None:
    values, file = state
    if not vars(bar):
        _start_unseen(bar, values, file)
        vars(bar).update(values)
        return
    was_open = not bar.disable
    vars(bar).update(values, disable=not was_open)
    if was_open and hasattr(bar, "container") and bar.total:
        bar.container.children[1].max = bar.total
    if was_open and values["disable"]:
        bar.close()
    elif was_open:
        bar.refresh()


def _start_unseen(bar: Any, values: dict[str, Any], file: Any) -> None:
    """Set it up as its class of tqdm's would, without drawing it before it is next updated."""

    def draw_nothing(*_: Any, **__: Any) -> None: ...

    base: Any = next(c for c in type(bar).__mro__ if c.__module__.startswith("tqdm."))
    bar.display = draw_nothing
    options = {name: values[name] for name in ("total", "desc", "disable") if name in values}
    base.__init__(bar, file=file, delay=1, **options)
    del bar.display
    vars(bar).setdefault("fp", file)
    vars(bar).update({name: bar.display for name, v in vars(bar).items() if v is draw_nothing})


LIBRARY = Library("tqdm", reducer_for=reducer_for)
