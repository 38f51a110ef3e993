"""What becomes of the cells in a job's inputs, and of references to their objects, as they load.

A job's `replay` puts itself in `listener`, and runs the cells. Anywhere else they are never run,
since one may truncate the very file that the job wrote. There a reference leads to what the same
cell made in this kernel. Failing that, a function or a class is defined again, as instances cannot
load without theirs, and anything else gets a stand-in.
"""

import ast
import weakref
from collections.abc import Callable
from typing import Any, Protocol

from ...debug import suppress
from ...errors import TransferError
from .. import references
from ..context import Namespace
from . import snapshot
from .made import Made, find
from .records import SentCell, title_of

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Source(Protocol):
    @property
    def made(self) -> list[Made]: ...


listener: Callable[[Any, SentCell, list | None], None] | None = None
notebooks: "weakref.WeakSet[Source]" = weakref.WeakSet()  # this kernel's cells
unpulled: "weakref.WeakSet[Source]" = (
    weakref.WeakSet()
)  # as at each submit: it may have let go since
_texts: dict[str, tuple[str, str]] = {}  # each cell's source and Python, by its key


def arrive(loader: Any, cell: SentCell, points: list | None) -> object:
    """Called as the inputs load, before any value that needs the cell. `points` are a sweep's.

    What it returns is numbered with the inputs, so it must be an object that nothing else holds.
    """
    if listener:
        listener(loader, cell, points)
    else:
        _texts[cell.key] = cell.source, cell.python
        references.resolver = resolve
    return object()


def resolve(label: str, namespace: Namespace) -> Any:
    with suppress(KeyError):
        return find([each for source in (*notebooks, *unpulled) for each in source.made], label)
    key, _, path = label.partition(" ")
    if key in _texts:
        with suppress(KeyError):
            return _define(path, *_texts[key], namespace)
    return references.StandIn(label)


def _define(path: str, source: str, python: str, namespace: Namespace) -> Any:
    """Run the cell's imports, and those of its definitions that the namespace lacks."""
    statements, name = ast.parse(python).body, path.partition(".")[0]
    if not any(isinstance(each, _DEFINITIONS) and each.name == name for each in statements):
        raise KeyError(path)
    for each in statements if name not in namespace else ():
        is_lacking = isinstance(each, _DEFINITIONS) and each.name not in namespace
        if is_lacking or isinstance(each, ast.Import | ast.ImportFrom):
            defined: Namespace = {}
            try:
                exec(compile(ast.Module([each], []), "<everywhere>", "exec"), namespace, defined)
            except Exception as error:
                if getattr(each, "name", None) == name:
                    raise TransferError(
                        f"This job's variables need {name}, which cannot be defined here "
                        f"({type(error).__name__}: {error}). Run the %%everywhere cell "
                        f"{title_of(source)} first."
                    ) from None
            namespace.update({n: value for n, value in defined.items() if n not in namespace})
    roots = {name: namespace[name]}
    return Made("", roots, snapshot.walk(roots, namespace) if path != name else {}).find(path)
