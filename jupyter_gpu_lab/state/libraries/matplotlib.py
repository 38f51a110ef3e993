"""Matplotlib. Its figures pickle as they are."""

from typing import Any

from .base import Library, Settings, Values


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
    settings={"matplotlib": Settings("matplotlib", _read_settings, _write_settings)},
    settings_keys="matplotlib.*rcParams",
    left_alone=r"matplotlib\.(pyplot|style|_pylab_helpers|cm)[.:]|matplotlib:(rc|use|colormaps)",
    styled_by=("seaborn",),
)
