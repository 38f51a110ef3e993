"""A field's Python file, read at the submit together with the neighbours that it imports."""

import ast
import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TypedDict

from ..debug import suppress
from ..errors import OptionError, suggest
from ..resources import format_size
from ..text import read_text

MAX_CHARACTERS = 4 * 2**20
_FILE = re.compile(r"(.+\.py)(?:\s*::?\s*(\w*))?", re.I | re.S)
_TOP = "_"  # a package that stands for the folder, so that a relative import has one to start from


class PythonFiles(TypedDict):
    main: str  # the module of the file that was named
    name: str  # what followed its colon, or ""
    modules: dict[str, list[str]]  # each one's path and text


def checked_value(text: str) -> str:
    """`FILE.py` or `FILE.py:NAME`, made absolute. A word that names no Python file stays."""
    if not (match := _FILE.fullmatch(text.strip())):
        if text.strip().lower().endswith(".ipynb"):
            raise OptionError("a notebook cannot be imported. Write the code to a .py file.")
        return text
    path = os.path.abspath(os.path.expanduser(match[1]))
    if not os.path.isfile(path):
        raise OptionError(f"there is no file {match[1]!r} in {os.getcwd()}.")
    return f"{path}:{match[2]}" if match[2] else path


def read_files(values: list[str]) -> dict[str, PythonFiles]:
    """The code of each checked value that names a file."""
    matches = filter(None, map(_FILE.fullmatch, values))
    return {match[0]: _read(Path(match[1]), match[2] or "") for match in matches}


def _read(path: Path, name: str) -> PythonFiles:
    main, root = _place_of(path)
    folders = [root, path.parent, Path.cwd()]
    modules: dict[str, list[str]] = {}
    todo = [(main, path), *_files_for(main.rpartition(".")[0], [root])]
    while todo:
        module, file = todo.pop(0)
        if module in modules:
            continue
        modules[module] = [str(file), text := read_text(file)]
        if sum(len(each) for _, each in modules.values()) > MAX_CHARACTERS:
            raise OptionError(
                f"{path} and what it imports are over {format_size(MAX_CHARACTERS)} of code, "
                f"at {file}. Install that package instead."
            )
        tree = _parsed(text, file)
        if module == main:
            _check_defines(tree, name, path)
        package = module if file.name == "__init__.py" else module.rpartition(".")[0]
        for imported in _imports(tree, package):
            todo += _files_for(imported, folders)
    return PythonFiles(main=main, name=name, modules=modules)


def _place_of(path: Path) -> tuple[str, Path]:
    """Its name as a module, and the folder that has its outermost package."""
    parts = [] if path.stem == "__init__" else [path.stem.replace(".", "_")]
    root = path.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        parts.insert(0, root.name)
        root = root.parent
    return ".".join(parts) or path.stem, root


def _parsed(text: str, file: Path) -> ast.Module:
    try:
        compile(text, file, "exec", dont_inherit=True)  # finds more than parsing does
        return ast.parse(text)
    except SyntaxError as error:
        raise OptionError(f"{file}, line {error.lineno}, is not Python: {error.msg}.") from None
    except (ValueError, RecursionError) as error:
        raise OptionError(f"{file} is not Python: {error}.") from None


def _check_defines(tree: ast.Module, name: str, path: Path) -> None:
    if not tree.body:
        raise OptionError(f"{path} is empty. Is it saved?")
    names = set()
    for node in ast.walk(tree):
        match node:
            case ast.ClassDef() | ast.FunctionDef():
                names.add(node.name)
            case ast.Name(ctx=ast.Store()):
                names.add(node.id)
            case ast.alias():
                names.add(node.asname or node.name)
    if name and not names & {name, "*"}:
        raise OptionError(f"{path} does not define {name!r}.{suggest(name, names)}")


def _imports(tree: ast.Module, package: str) -> Iterator[str]:
    """Every module that the code may import, also inside a function."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = "." * node.level + (node.module or "")
            with suppress(ImportError):  # it leaves the folder, which the job will say
                if node.level:
                    origin = importlib.util.resolve_name(origin, f"{_TOP}.{package}".rstrip("."))
                    origin = origin.partition(".")[2]
                yield from (f"{origin}.{alias.name}".lstrip(".") for alias in node.names)


def _files_for(module: str, folders: list[Path]) -> list[tuple[str, Path]]:
    """The files that importing it runs, from the first folder that has any."""
    parts = module.split(".")
    if not module or parts[0] in (*sys.stdlib_module_names, __name__.partition(".")[0]):
        return []
    for folder in folders:
        found = []
        for depth in range(1, len(parts) + 1):
            place = folder.joinpath(*parts[:depth])
            files = filter(Path.is_file, (place / "__init__.py", Path(f"{place}.py")))
            if file := next(files, None):
                found.append((".".join(parts[:depth]), file))
        if found:
            return found
    return []
