"""Matplotlib: its settings, and the links inside a figure that its own pickling cuts."""

from typing import Any

from ..context import Context, Reduced, Reducer
from ..reducers.instances import adds_to_state
from .base import Library, Settings, Values


def reducer_for(kind: type) -> Reducer | None:
    bases = {(base.__module__, base.__name__) for base in kind.__mro__}
    if ("matplotlib.cbook", "CallbackRegistry") in bases:
        return _reduce_callbacks
    return _reduce_artist if ("matplotlib.artist", "Artist") in bases else None


def _is_link(callback: Any) -> bool:
    """Whether it is how one part of a figure tells another of a change. Others stay."""
    module = getattr(callback, "__module__", None) or ""
    is_outside = module.startswith(("matplotlib.backend", "matplotlib.pyplot", "matplotlib.anim"))
    return module.startswith("matplotlib.") and not is_outside and module != "matplotlib.widgets"


@adds_to_state
def _reduce_artist(context: Context, artist: Any) -> Reduced:
    maker, arguments, state, *rest = (*artist.__reduce_ex__(5), None)[:5]
    if type(state) is dict and _is_link(callback := vars(artist).get("stale_callback")):
        state = state | {"stale_callback": callback}
    return maker, arguments, state, *rest


@adds_to_state
def _reduce_callbacks(context: Context, registry: Any) -> Reduced:
    """As a colour bar's on its image."""
    pickled = registry._pickled_cids
    tables = registry.callbacks.values()
    links = {number for table in tables for number, weak in table.items() if _is_link(weak())}
    registry._pickled_cids = pickled | links
    try:
        maker, arguments, state, *rest = registry.__reduce_ex__(5)
        if context.comparing:  # pickling draws from this counter, so it differs each time
            state = state | {"_cid_gen": None}
        return maker, arguments, state, *rest
    finally:
        registry._pickled_cids = pickled


def _read_settings(matplotlib: Any) -> Values:
    own = ("backend", "backend_fallback", "interactive")
    values = {name: value for name, value in dict.items(matplotlib.rcParams) if name not in own}
    # seaborn redefines the one-letter colours, and adds colour maps.
    colours = matplotlib.colors.get_named_colors_mapping()
    values |= {f"colour {letter}": colours[letter] for letter in "bgrcmykw"}
    maps = matplotlib.colormaps
    return values | {f"map {n}": maps._cmaps[n] for n in set(maps) - set(maps._builtin_cmaps)}


def _write_settings(matplotlib: Any, values: Values) -> None:
    for key, value in values.items():
        kind, _, name = key.rpartition(" ")
        if kind == "colour":
            matplotlib.colors.get_named_colors_mapping()[name] = value
        elif key.startswith("map "):
            matplotlib.colormaps._cmaps[key.removeprefix("map ")] = value
        elif key in matplotlib.rcParams:
            dict.__setitem__(matplotlib.rcParams, key, value)


LIBRARY = Library(
    "matplotlib",
    reducer_for=reducer_for,
    settings={"matplotlib": Settings("matplotlib", _read_settings, _write_settings)},
    settings_keys="matplotlib.*rcParams",
    left_alone=r"matplotlib\.(pyplot|style|_pylab_helpers|cm)[.:](?!(style\.|core:)?library$)"
    r"|matplotlib:(rc|use|colormaps)",
    styled_by=("seaborn",),
)
