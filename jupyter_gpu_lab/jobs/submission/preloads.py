"""Chooses the libraries that a warm process may import ahead of a job in an allocation.

Each is one that the notebook has imported, and that the job would import before any statement of
its cell could make a difference to that.
"""

import ast
import sys
from collections.abc import Iterator

from ...debug import suppress
from ...state.capture import Capture
from ...state.records import SETUP
from .. import notebook

# Slow to import, and known to do the same whichever job imports them. NumPy comes with the others.
_LIBRARIES = ("numpy", "torch", "scipy", "pandas", "sklearn")
# It takes as long again as torch, and is imported by the first use of an optimizer.
_COMPILER = "torch._dynamo"
_WORDS_FOR_COMPILER = {"optim", "zero_grad", "compile"}
_WORDS_FOR_VARIABLES = {"environ", "putenv", "env", "load_dotenv"}


def preloads_for(captured: Capture, source: str) -> dict[str, list[str]] | None:
    """The modules, if there are any, and the `sys.path` under which they are to be imported."""
    if not any(map(sys.modules.get, _LIBRARIES)):
        return None
    used = captured.packages() | set(_first_imports(source))
    if used.isdisjoint(_LIBRARIES) or _imports_in_its_own_way(captured):
        return None
    modules = [name for name in _LIBRARIES if name in used or name == "numpy"]
    words = captured.needs.words
    if "torch" in used and words & _WORDS_FOR_COMPILER and not words & _WORDS_FOR_VARIABLES:
        modules.append(_COMPILER)
    return {
        "modules": [name for name in modules if sys.modules.get(name)],
        "path": [each for each in sys.path if isinstance(each, str)],
    }


def _first_imports(source: str) -> Iterator[str]:
    """The packages that a cell begins by importing, up to one that may prepare for the next."""
    statements: list[ast.stmt] = []
    with suppress(SyntaxError, ValueError):
        shell = notebook.shell()
        statements = ast.parse(shell.transform_cell(source) if shell else source).body
    for statement in statements:
        if isinstance(statement, ast.Import):
            names = [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            names = [statement.module or ""]
        else:
            return
        for package in (name.partition(".")[0] for name in names):
            if package not in _LIBRARIES and package not in sys.stdlib_module_names:
                return
            yield package


def _imports_in_its_own_way(captured: Capture) -> bool:
    """With finders or stub modules, which a job puts in place before it imports a library."""
    if SETUP not in captured.values:
        return False
    from ...state.setup.importing import PACKAGE

    return any(call.package == PACKAGE for call in captured.values[SETUP].calls)
