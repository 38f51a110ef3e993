"""The Python of cells, modules and functions, for reading."""

import ast
import inspect
import linecache
import os
import re
import shlex
import sys
import tokenize
import warnings
from functools import lru_cache
from types import CodeType, FunctionType

from ...debug import suppress
from ...patterns import lazy_pattern
from ..analysis import variables
from ..analysis.user_modules import file_of
from ..context import Namespace

_CELL_MAGIC = lazy_pattern(r"get_ipython\(\)\.run_cell_magic\((.*)\)\s*\Z")
_LINE_MAGIC = lazy_pattern(r"^([ \t]*)get_ipython\(\)\.run_line_magic\('(time|run)', (.*)\)$", re.M)
_RUNS_ITS_BODY = ("time", "capture", "prun")
_LARGEST_FILE = 2**20


def cells_of(namespace: Namespace) -> list[str]:
    """What has run here, as IPython turned it into Python. A plain program has its one file."""
    if shell := variables.shell_of(namespace):
        return getattr(shell.history_manager, "input_hist_parsed", [])
    return [text_of_file(namespace.get("__file__"))]


def is_repeated(number: int, namespace: Namespace) -> bool:
    """Whether the cell runs again in every job. Only its typed form shows that."""
    manager = getattr(variables.shell_of(namespace), "history_manager", None)
    typed = getattr(manager, "input_hist_raw", [])[number : number + 1]
    return any(cell.lstrip().lower().startswith("%%everywhere") for cell in typed)


def failed_cells(namespace: Namespace) -> set[int]:
    """Their numbers, where IPython keeps them."""
    manager = getattr(variables.shell_of(namespace), "history_manager", None)
    return set(getattr(manager, "exceptions", ()))


def python_of(cell: str, namespace: Namespace) -> str:
    """What a cell runs by itself. That is nothing under a magic such as %%submit."""
    if "get_ipython" not in cell or not (shell := variables.shell_of(namespace)):
        return cell
    if found := _CELL_MAGIC.match(cell):
        if found[1].partition(",")[0].strip("'") not in _RUNS_ITS_BODY:
            return ""
        with suppress(ValueError, SyntaxError):
            return python_of(shell.transform_cell(ast.literal_eval(found[1])[2]), namespace)
    return _LINE_MAGIC.sub(_line_magic_as_python, cell)


def _line_magic_as_python(found: re.Match) -> str:
    indent, magic, argument = found.groups()
    with suppress(ValueError, SyntaxError):
        line = ast.literal_eval(argument)
        if magic == "time":
            return indent + line
        scripts = [word for word in shlex.split(line) if word.endswith(".py")]
        if scripts and not indent:
            return text_of_file(scripts[0])
    return found[0]


def text_of_file(path: object) -> str:
    """Empty if it is not a Python file that can be read."""
    with suppress(OSError, ValueError, SyntaxError):
        if isinstance(path, str) and path.endswith(".py") and os.stat(path).st_size < _LARGEST_FILE:
            with tokenize.open(path) as file:
                return file.read()
    return ""


def text_of_module(name: str) -> str:
    return text_of_file(file_of(sys.modules.get(name)))


def sent_texts() -> list[str]:
    """In a job: the cells that the notebook's functions came from, and the user's modules."""
    held: list[tuple] = list(linecache.cache.values())
    return ["".join(each[2]) for each in held if each[1:2] == (None,)]  # no file is behind these


def parse(source: str) -> list[ast.stmt]:
    with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        return ast.parse(source).body
    return []


def definition_of(function: FunctionType) -> ast.FunctionDef | None:
    code = function.__code__
    is_frozen = code.co_filename.startswith("<frozen")
    path = function.__globals__.get("__file__", "") if is_frozen else code.co_filename
    return _definition(code, path)


@lru_cache(4096)
def _definition(code: CodeType, path: str) -> ast.FunctionDef | None:
    lines = linecache.getlines(path)[code.co_firstlineno - 1 :]
    if not lines or code.co_name == "<lambda>":
        return None
    with suppress(tokenize.TokenError, SyntaxError):
        block = "".join(inspect.getblock(lines))
        for statement in parse(f"if 1:\n{block}" if block[:1].isspace() else block):
            node = statement.body[0] if isinstance(statement, ast.If) else statement
            if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
                return node
    return None
