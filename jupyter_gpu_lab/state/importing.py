"""Runs code just after a module is first imported, so that we never import it first."""

import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

Callback = Callable[[ModuleType], None]


class _Watcher:
    def __init__(self) -> None:
        self.waiting: dict[str, list[Callback]] = {}
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name not in self.waiting or name in self._finding:
            return None
        self._finding.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding.discard(name)
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader, lambda: self.waiting.pop(name, []))  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any, callbacks: Callable[[], list[Callback]]) -> None:
        self._loader, self._callbacks = loader, callbacks

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for callback in self._callbacks():
            callback(module)


_watcher = _Watcher()


def after_import(name: str, callback: Callback) -> None:
    if (module := sys.modules.get(name)) is not None:
        callback(module)
        return
    if sys.meta_path[0] is not _watcher:
        sys.meta_path[:] = [_watcher, *(each for each in sys.meta_path if each is not _watcher)]
    _watcher.waiting.setdefault(name, []).append(callback)
