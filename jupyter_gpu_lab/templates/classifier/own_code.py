"""Imports the user's network from its text, under a package name that only that text has.

So it never meets a notebook's own `net.py`, or another version of itself, and a pickle that holds
the text first can name its classes after the files have gone.
"""

import builtins
import copyreg
import hashlib
import importlib
import json
import linecache
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from torch import nn

_imported: dict[str, "OwnCode"] = {}  # by package


def own_code(text: str) -> "OwnCode":
    """`text` is the JSON of each module's path and source.

    Stored pickles name this function, and modules of the package, whose name must not change.
    """
    package = f"{__name__}_{hashlib.sha256(text.encode()).hexdigest()[:16]}"
    if package not in _imported:
        _imported[package] = OwnCode(package, text)
        sys.meta_path.insert(0, _imported[package])
    return _imported[package]


def new_layer(code: "OwnCode", module: str, name: str) -> nn.Module:
    """An empty instance of one of its classes. Stored pickles name this function."""
    kind = getattr(code.module(module), name)
    return kind.__new__(kind)


class OwnCode:
    """The finder and loader of one such package."""

    def __init__(self, package: str, text: str) -> None:
        self.package, self._text = package, text
        self._modules: dict[str, list[str]] = json.loads(text)
        self._tops = {name.partition(".")[0] for name in self._modules}

    def __reduce__(self) -> tuple[Any, ...]:
        return own_code, (self._text,)

    def module(self, name: str) -> ModuleType:
        return importlib.import_module(f"{self.package}.{name}")

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name == self.package:
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        if not name.startswith(f"{self.package}."):
            return None
        own = name.removeprefix(f"{self.package}.")
        has_members = any(other.startswith(f"{own}.") for other in self._modules)
        if own not in self._modules and not has_members:
            return None
        is_package = has_members or self._modules[own][0].endswith("__init__.py")
        return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        own = module.__name__.removeprefix(f"{self.package}.")
        if own not in self._modules:  # a folder with no __init__.py
            return
        path, text = self._modules[own]
        linecache.cache[path] = (len(text), None, text.splitlines(True), path)
        scope = vars(module)
        scope.update(__file__=path, __builtins__=vars(builtins) | {"__import__": self._import})
        exec(compile(text, path, "exec", dont_inherit=True), scope)
        for name, kind in list(scope.items()):
            is_layer = isinstance(kind, type) and issubclass(kind, nn.Module)
            if is_layer and kind.__module__ == module.__name__:
                self._let_travel(kind, own, name)

    def _let_travel(self, kind: type, module: str, name: str) -> None:
        """Have its instances' pickles bring the code, so that `model.network` can go alone."""

        def with_code(layer: Any) -> tuple[Any, ...]:
            return new_layer, (self, module, name), layer.__getstate__()

        if all(
            getattr(kind, way) is getattr(object, way) for way in ("__reduce__", "__reduce_ex__")
        ):
            copyreg.pickle(kind, with_code)

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        """`import blocks` in this code gives the package's own."""
        top = name.partition(".")[0]
        if level or top not in self._tops:
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self.package}.{name}", globals, locals, fromlist)
        return module if fromlist else self.module(top)
