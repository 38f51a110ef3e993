"""Which of the notebook's names a cell needs, read from its code."""

import ast
import dis
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType

from ...debug import suppress
from ...patterns import lazy_pattern
from .code import nested_code

_WORD = lazy_pattern(r"[^\W\d]\w*")
_IN_SHELL = lazy_pattern(r"\$\{?\w+|\{[^{}]*\}")
_TIMEIT_OPTIONS = lazy_pattern(r"^(\s*-([nrpv]\s*\w+|[tcqo]+))*\s*")
_RUNS_ITS_BODY = ("time", "capture", "prun")
_SEES_EVERYTHING = ("who", "whos", "who_ls", "reset", "reset_selective", "psearch")
_LEADS_TO_GLOBALS = ("__main__", "user_ns", "f_globals", "__globals__", "__subclasses__")
_SWALLOWS = lazy_pattern("suppress|raises|ignor", re.I)
_READS_STRINGS = ("eval", "exec", "query", "evaluate", "sql", "run", "timeit", "repeat")


@dataclass
class Needs:
    required: dict[str, str | None] = field(default_factory=dict)  # name -> the function using it
    optional: set[str] = field(default_factory=set)  # may be read; sent if it can be
    assigned: set[str] = field(default_factory=set)
    certain: set[str] = field(default_factory=set)  # assigned on every path through the cell
    deleted: set[str] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)
    words: set[str] = field(default_factory=set)  # every name and attribute
    everything: bool = False  # it looks names up at run time
    code: list[CodeType] = field(default_factory=list)  # all that was read

    def add_function(self, code: CodeType) -> None:
        """Add what a notebook function needs. The cell may assign a global before the call."""
        for inner in nested_code(code):
            reads, _, _, imports = _scan(inner)
            self.code.append(inner)
            self.imports |= imports
            self.words.update(inner.co_names)
            self.everything |= bool(reads & {"globals", "eval", "exec"})
            self.everything |= _reaches_namespace(inner)
            self.optional |= _names_in_strings(inner)
            for name in sorted(reads):
                if name in self.assigned:
                    self.optional.add(name)
                else:
                    self.required.setdefault(name, code.co_qualname)


@lru_cache(4096)
def _scan(code: CodeType) -> tuple[set[str], set[str], set[str], set[str]]:
    """The globals that the code itself reads, stores and deletes, and the modules it imports."""
    reads, stores, deletes, imports, module = set(), set(), set(), set(), ""
    for step in dis.get_instructions(code):
        match step.opname:
            case "LOAD_GLOBAL" | "LOAD_NAME" | "LOAD_FROM_DICT_OR_GLOBALS" | "DELETE_GLOBAL":
                reads.add(step.argval)
            case "STORE_NAME" | "STORE_GLOBAL":
                stores.add(step.argval)
            case "DELETE_NAME":
                deletes.add(step.argval)
            case "IMPORT_NAME":
                imports.add(module := step.argval)
            case "IMPORT_FROM":
                imports.add(f"{module}.{step.argval}")
    return reads, stores, deletes, imports


def _reaches_namespace(code: CodeType) -> bool:
    """Whether it can find the notebook's objects by a way other than their names."""
    words = set(code.co_names)
    names_main = "__name__" in _scan(code)[0] or "__main__" in code.co_consts
    by_module = names_main and {"sys", "modules"} <= words
    return by_module or not words.isdisjoint(_LEADS_TO_GLOBALS)


def names_in_text(text: str) -> list[str]:
    """Those that libraries look up in the caller: in a formula, or as a query's `@name`."""
    return _WORD.findall(text) if "~" in text else re.findall(r"@(\w+)", text)


def names_in_annotations(annotations: object) -> list[str]:
    """`typing.get_type_hints` looks them up later, if they were written or kept as text."""
    texts = annotations.values() if isinstance(annotations, dict) else ()
    return [word for text in texts if isinstance(text, str) for word in _WORD.findall(text)]


def _names_in_strings(code: CodeType) -> set[str]:
    is_magic = "get_ipython" in code.co_names  # as in a shell escape
    names: set[str] = set()
    for text in code.co_consts:
        if isinstance(text, str):
            names.update(_WORD.findall(text) if is_magic else names_in_text(text))
    return names


def analyse(source: str, transform: Callable[[str], str]) -> Needs:
    """`transform` turns IPython's language into Python. Raises the cell's SyntaxError."""
    reader = _CellReader(transform)
    needs = reader.needs
    needs.certain = reader.read(source, set())
    for name in sorted(reader.later):
        if name in needs.assigned:
            needs.optional.add(name)
        else:
            needs.required.setdefault(name, None)
    return needs


def _compile(node: ast.Module | str) -> CodeType:
    return compile(node, "<cell>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)


class _CellReader:
    """Follows the statements in order: a name assigned before it is read need not travel."""

    def __init__(self, transform: Callable[[str], str]) -> None:
        self.needs = Needs()
        self.later: set[str] = set()  # read by functions that the cell defines
        self._transform = transform

    def read(self, source: str, bound: set[str]) -> set[str]:
        tree = ast.parse(python := self._transform(source), "<cell>")
        self.needs.code += nested_code(_compile(python))
        return self._block(tree.body, bound)

    def _block(self, nodes: Iterable[ast.AST | None], bound: set[str]) -> set[str]:
        for node in nodes:
            bound = self._node(node, bound)
        return bound

    def _node(self, node: ast.AST | None, bound: set[str]) -> set[str]:
        """Note what `node` reads, and return the names that are surely bound after it."""
        match node:
            case None | ast.Break() | ast.Continue():
                return bound
            case ast.If(test, body, orelse):
                bound = self._node(test, bound)
                return self._block(body, bound) & self._block(orelse, bound)
            case ast.For(target, source, body, orelse) | ast.AsyncFor(target, source, body, orelse):
                bound = self._node(source, bound)
                self._block([_assignment(target), *body], bound)
                return bound & self._block(orelse, bound)
            case ast.While(test, body, orelse):
                bound = self._node(test, bound)
                return bound & self._block(body, bound) & self._block(orelse, bound)
            case ast.With(items, body) | ast.AsyncWith(items, body):
                for item in items:
                    bound = self._block([item.context_expr, _assignment(item.optional_vars)], bound)
                after = self._block(body, bound)
                managers = " ".join(ast.unparse(item.context_expr) for item in items)
                return bound & after if _SWALLOWS.search(managers) else after
            case ast.Try() | ast.TryStar():
                after = self._block(node.body + node.orelse, bound)
                for handler in node.handlers:
                    caught = {handler.name} if handler.name else set()
                    self.needs.deleted |= caught  # as the handler ends
                    after = after & self._block([handler.type, *handler.body], bound | caught)
                return after | self._block(node.finalbody, bound)
            case ast.Match(subject, cases):
                bound = self._node(subject, bound)
                for case in cases:
                    alone = ast.match_case(case.pattern, case.guard, [ast.Pass()])
                    self._block(case.body, self._simple(ast.Match(subject, [alone]), bound))
                return bound
            case ast.expr():
                return self._simple(ast.Expr(node), bound)
        assert isinstance(node, ast.stmt)
        return self._simple(node, bound)

    def _simple(self, statement: ast.stmt, bound: set[str]) -> set[str]:
        needs = self.needs
        code = _compile(ast.fix_missing_locations(ast.Module([statement], [])))
        reads, stores, deletes, _ = _scan(code)
        for name in sorted(reads - bound):
            if name in needs.assigned:
                needs.optional.add(name)
            else:
                needs.required.setdefault(name, None)
        for inner in nested_code(code):
            inner_reads, _, _, imports = _scan(inner)
            needs.everything |= _reaches_namespace(inner)
            needs.imports |= imports
            needs.words.update(inner.co_names)
            if "get_ipython" not in inner.co_names or inner is not code:
                needs.optional |= _names_in_strings(inner) - bound
            if inner is not code:
                self.later |= inner_reads - bound
        calls = [node for node in ast.walk(statement) if isinstance(node, ast.Call)]
        for call in calls:
            bound = self._call(call, bound, is_whole=getattr(statement, "value", None) is call)
        needs.assigned |= stores
        needs.deleted |= deletes
        maybe = {n.target.id for n in ast.walk(statement) if isinstance(n, ast.NamedExpr)}
        return (bound | (stores - maybe)) - deletes

    def _call(self, call: ast.Call, bound: set[str], is_whole: bool) -> set[str]:
        """Calls that reach names through strings."""
        needs = self.needs
        name = getattr(call.func, "id", None) or getattr(call.func, "attr", None)
        texts = [
            node.value
            for argument in call.args
            for node in ast.walk(argument)
            if isinstance(node, ast.Constant) and isinstance(node.value, str)
        ]
        if isinstance(call.func, ast.Name):
            literal = bool(call.args) and isinstance(call.args[0], ast.Constant)
            needs.everything |= name in ("globals", "locals", "vars", "dir") and not call.args
            needs.everything |= name in ("eval", "exec") and not literal
        if name in _READS_STRINGS:
            self._mention(" ".join(texts), bound)
        elif name in ("system", "getoutput"):
            self._mention(" ".join(_IN_SHELL.findall(" ".join(texts))), bound)
        elif name in ("run_line_magic", "run_cell_magic") and len(texts) > 1:
            magic, line, body = texts[0], texts[1], "".join(texts[2:])
            needs.words.add(magic)
            needs.everything |= magic in _SEES_EVERYTHING or (magic == "run" and "-i" in line)
            if magic in _RUNS_ITS_BODY and is_whole:
                with suppress(SyntaxError):  # options before the code; the magic will sort it out
                    return self.read(body or line, bound)
            if magic == "timeit":  # it assigns in a scope of its own
                with suppress(SyntaxError):
                    self.read(f"{_TIMEIT_OPTIONS.sub('', line)}\n{body}", bound)
            self._mention(line, bound)
            if magic not in ("writefile", "file", "bash", "sh", "script", "html", "markdown"):
                self._mention(body, bound)
        return bound

    def _mention(self, text: str, bound: set[str]) -> None:
        words = set(_WORD.findall(text))
        self.needs.optional |= words - bound
        self.needs.words |= words


def _assignment(target: ast.expr | None) -> ast.stmt | None:
    return ast.Assign([target], ast.Constant(None)) if target else None
