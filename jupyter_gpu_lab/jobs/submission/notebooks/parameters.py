"""A notebook's parameters: the variables of its cell tagged `parameters`, as in papermill."""

import ast
import math
import os
import re
from collections.abc import Iterator
from typing import Any, cast

from ....debug import suppress
from ....errors import OptionError, suggest
from ....state import fields
from ....state.analysis.statements import parse_cell
from ....store.notebooks import code_cells, tags_of
from ... import notebook
from ...options.sweeps import for_display
from .reading import code_of

_COMPUTED = object()  # a default that is no literal
_TRUTH = {"true": True, "yes": True, "on": True, "1": True}
_TRUTH |= {"false": False, "no": False, "off": False, "0": False}
_WORDS = {"true": True, "false": False, "none": None, "null": None}


class Parameters:
    def __init__(self, document: Any, name: str, is_python: bool) -> None:
        self._name, self._is_python = name, is_python
        cells = code_cells(document) if is_python else []
        tagged = [at for at, cell in enumerate(cells) if "parameters" in tags_of(cell)]
        self._is_tagged = bool(tagged)
        self._code = [statement for at in tagged for statement in _statements(cells[at])]
        self._later = list(enumerate(cells, 1))[tagged[-1] + 1 :] if tagged else []
        self._defaults = {name: _literal(value) for name, value in _assignments(self._code)}
        self._given: dict[str, Any] = {}  # by --set
        self._swept: list[str] = []

    @property
    def shown(self) -> dict[str, Any]:
        """Those that are the same for every task, and known without running it."""
        values = dict(self._defaults)
        if not (self._given or self._swept):  # else ours takes the place of such a cell
            for _, cell in self._later:
                if "injected-parameters" in tags_of(cell):
                    values |= {n: _literal(value) for n, value in _assignments(_statements(cell))}
        replaced = {*self._given, *self._swept}
        values = {name: value for name, value in values.items() if name not in replaced}
        flat = dict(_flattened(values)) | dict(_flattened(self._given))
        return for_display({name: flat[name] for name in flat if name not in self._swept})

    def defaults(self) -> dict[str, str]:
        """For a form: each as it would be typed, or the code that works it out."""
        return {
            name: text if isinstance(text := self._defaults[name], str) else ast.unparse(code)[:200]
            for name, code in _assignments(self._code)
            if code is not None
        }

    def fixed(self, settings: list[tuple[str, str]]) -> dict[str, str]:
        """Python for the target and the value of each `--set`."""
        sources = {}
        for name, text in settings:
            target, default = self._find(name, "--set")
            self._given[name] = _read(name, text, default)
            sources[target] = _source_of(name, self._given[name])
        return sources

    def swept(self, points: list[dict[str, Any]]) -> tuple[dict[str, str], list[dict[str, str]]]:
        """Python for each name's target, and for each task's values."""
        self._swept = list(points[0]) if points else []
        for name in self._swept:
            if name in self._given:
                raise OptionError(f"{name} is both set and swept. Leave one out.")
        targets = {name: self._find(name, "--sweep")[0] for name in self._swept}
        return targets, [{name: _source_of(name, each[name]) for name in each} for each in points]

    def _find(self, name: str, flag: str) -> tuple[str, Any]:
        """The Python that assigns to it, and its default."""
        if not self._is_python:
            raise OptionError(f"{flag} needs a Python notebook, and {self._name} is not one.")
        if not self._is_tagged:
            raise OptionError(
                f"{flag} {name}: {self._name} has no cell tagged `parameters`. Add that tag to "
                "the cell that assigns the defaults (in Lab's Property Inspector), and save."
            )
        field = fields.parse(name)
        if field is None or field.root not in self._defaults:
            raise self._unknown(field.root if field else name, list(self._defaults))
        target, default = field.root, self._defaults[field.root]
        for key in field.keys:
            if default is _COMPUTED:
                is_item = not str(key).isidentifier() or re.search(rf"\[\W*{key}\W*\]", name)
                target += f"[{key!r}]" if is_item else f".{key}"
                continue
            keys = range(len(default)) if isinstance(default, list) else default
            if not isinstance(default, dict | list) or key not in keys:
                known = [each for each, _ in _flattened({field.root: self._defaults[field.root]})]
                raise self._unknown(name, known)
            target, default = f"{target}[{key!r}]", cast(Any, default)[key]
        return target, default

    def _unknown(self, name: str, known: list[str]) -> OptionError:
        return OptionError(
            f"{self._name} has no parameter {name!r}.{suggest(name, known)} "
            f"Its `parameters` cell assigns: {', '.join(known[:30]) or 'nothing'}."
        )

    def remarks(self) -> list[str]:
        """On new values that would not reach all the code that they seem to."""
        changed = {name for name in (*self._given, *self._swept) if name.isidentifier()}
        remarks = []
        for name, value in _assignments(self._code):
            if name not in changed and (used := _names_in(value) & changed):
                remarks.append(
                    f"{name} keeps what the default of {min(used)} gave it, as new values are "
                    "assigned after the `parameters` cell. Move it to a later cell."
                )
        for number, cell in self._later:
            if "injected-parameters" not in tags_of(cell):
                for name, value in _assignments(_statements(cell)):
                    if name in changed and _literal(value) is not _COMPUTED:
                        remarks.append(f"Code cell {number} assigns {name} again, over your value.")
        return remarks


def _statements(cell: Any) -> list[ast.stmt]:
    with suppress(SyntaxError, ValueError):  # which is refused elsewhere
        return parse_cell(code_of(cell), notebook.as_python)
    return []


def _assignments(statements: list[ast.stmt]) -> Iterator[tuple[str, ast.expr | None]]:
    """Each name that they assign, with the expression for its value if it has one of its own."""
    for statement in statements:
        match statement:
            case ast.Assign(targets, value):
                for target in targets:
                    yield from _unpacked(target, value)
            case ast.AnnAssign(ast.Name(name), _, value):
                yield name, value
            case ast.If() | ast.Try() | ast.With():
                inner = [*statement.body, *getattr(statement, "orelse", [])]
                yield from ((name, None) for name, _ in _assignments(inner))


def _unpacked(target: ast.expr, value: ast.expr | None) -> Iterator[tuple[str, ast.expr | None]]:
    if isinstance(target, ast.Name):
        yield target.id, value
    elif isinstance(target, ast.Tuple | ast.List):
        parts = getattr(value, "elts", [])
        for at, each in enumerate(target.elts):
            yield from _unpacked(each, parts[at] if len(parts) == len(target.elts) else None)


def _names_in(value: ast.expr | None) -> set[str]:
    return {node.id for node in ast.walk(value) if isinstance(node, ast.Name)} if value else set()


def _literal(code: ast.expr | str | None) -> Any:
    match code:
        case ast.Call(ast.Name("dict"), [], keywords):
            return {each.arg: _literal(each.value) for each in keywords}
        case ast.Dict(keys, values) if all(isinstance(key, ast.Constant) for key in keys):
            return dict(zip(map(_literal, keys), map(_literal, values), strict=True))
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(code or "")
    return _COMPUTED


def _flattened(values: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        elif value is not _COMPUTED:
            yield f"{prefix}{name}", value


def _read(name: str, text: str, default: Any) -> Any:
    """What was typed, as the kind of value that the default is."""
    word = text.strip().lower()
    if isinstance(default, str):
        return None if text == "None" else text
    if isinstance(default, bool) and word in _TRUTH:
        return _TRUTH[word]
    if word in _WORDS:
        return _WORDS[word]
    value = _literal(text.strip())
    if isinstance(default, list | tuple) and not isinstance(value, list | tuple):
        return type(default)(_read(name, each.strip(), None) for each in text.split(",") if each)
    if isinstance(default, list | tuple):
        return type(default)(value)
    is_number = type(default) in (int, float)
    if is_number and type(value) not in (int, float, str):
        with suppress(ValueError):  # `007`, `inf`
            return int(word) if word.isdecimal() else float(word)
        raise _not_a(name, text, "a number", default)
    if isinstance(default, bool):
        raise _not_a(name, text, "true or false", default)
    if isinstance(default, dict) and not isinstance(value, dict):
        raise _not_a(name, text, "a dict", "{...}")
    return text if value is _COMPUTED else value


def _not_a(name: str, text: str, kind: str, default: Any) -> OptionError:
    return OptionError(f"--set {name} takes {kind}, like its default {default}, not {text!r}.")


def _source_of(name: str, value: Any) -> str:
    """Python that makes the value with no import."""
    if hasattr(value, "tolist") and getattr(value, "shape", None) == ():
        value = value.tolist()
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if type(value) is float and not math.isfinite(value):
        return f'float("{value}")'
    copy = _literal(repr(value))
    if type(copy) is not type(value) or copy != value:
        raise OptionError(
            f"The value of {name} is a {type(value).__name__}, and a notebook's parameters are "
            "numbers, text, and lists or dicts of those. Pass a name, and choose by it."
        )
    return repr(value)
