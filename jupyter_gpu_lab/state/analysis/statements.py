"""A cell's top-level statements, and which of its names are mere loop variables."""

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence

from ...debug import suppress

Transform = Callable[[str], str]  # from IPython's language to Python

_RUN_THEIR_CODE = ("time", "capture", "prun")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def parse_cell(source: str, transform: Transform) -> list[ast.stmt]:
    """With the code under `%time` and its like in the magic's place. Raises SyntaxError."""
    return _Unwrapping(transform).visit(ast.parse(transform(source))).body


class _Unwrapping(ast.NodeTransformer):
    def __init__(self, transform: Transform) -> None:
        self._transform = transform

    def visit_Expr(self, node: ast.Expr) -> ast.stmt | list[ast.stmt]:
        match node.value:
            case ast.Call(
                ast.Attribute(attr="run_line_magic" | "run_cell_magic"),
                [ast.Constant(magic), *_, ast.Constant(str(code))],
            ) if magic in _RUN_THEIR_CODE:
                with suppress(SyntaxError):  # options before the code
                    return parse_cell(code, self._transform) or node
        return node


def loop_variables(statements: Iterable[ast.stmt]) -> set[str]:
    """The names that these leave bound as the target of a `for`, `with` or `except`, and `_`.

    `for x in loader: x = x.to(device)` leaves one too.
    """
    is_loops = dict(_bindings(statements, frozenset()))
    return {name for name, is_loop in is_loops.items() if is_loop or name == "_"}


def defined_in(statements: Iterable[ast.stmt]) -> set[str]:
    """The names that these bind by `import`, `def` or `class`."""
    kinds = (ast.Import, ast.ImportFrom, *_SCOPES)
    definitions = [each for each in statements if isinstance(each, kinds)]
    return {name for name, _ in _bindings(definitions, frozenset())}


def _bindings(nodes: Iterable[ast.AST], targets: frozenset[str]) -> Iterator[tuple[str, bool]]:
    """Each name that is bound, in order, and whether it is among the enclosing loops' targets."""
    for node in nodes:
        match node:
            case ast.Name(name, ast.Store()):
                yield name, name in targets
            case ast.alias(name, alias):
                yield alias or name.partition(".")[0], False
            case ast.For(target) | ast.AsyncFor(target):
                yield from _bindings(ast.iter_child_nodes(node), targets | _names_in(target))
            case ast.withitem(optional_vars=ast.expr() as target):
                yield from _bindings([target], targets | _names_in(target))
            case ast.ExceptHandler(name=str(name), body=body):
                yield name, True
                yield from _bindings(body, targets)
            case ast.comprehension() | ast.Lambda():
                pass  # their names are their own
            case _ if isinstance(node, _SCOPES):
                yield node.name, False
            case _:
                yield from _bindings(ast.iter_child_nodes(node), targets)


def _names_in(target: ast.expr) -> set[str]:
    return {node.id for node in ast.walk(target) if isinstance(node, ast.Name)}


def left_by_loops(names: set[str], cells: Sequence[str], transform: Transform) -> set[str]:
    """Those of the names that the last of the cells to bind them left as loop variables."""
    found, open_names = set(), set(names)
    for cell in reversed(cells):
        if any(name in cell for name in open_names):
            with suppress(SyntaxError, ValueError):
                statements = parse_cell(cell, transform)
                found |= open_names & loop_variables(statements)
                open_names -= {name for name, _ in _bindings(statements, frozenset())}
    return found
