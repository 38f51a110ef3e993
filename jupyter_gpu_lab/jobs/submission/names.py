"""The name that a job gets when its options give none."""

import ast
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from types import FunctionType

from ...debug import suppress
from ...patterns import lazy_pattern
from .. import notebook

_LONGEST_NOTEBOOK, _LONGEST_SUBJECT = 24, 40
_MOST_READ = 20_000  # characters of a cell
_SCRIPTS = (".py", ".sh", ".ipynb", ".r", ".jl", ".m")
_VERBS = lazy_pattern(r"(^|_)(train|fit|learn|finetune|optimize|evaluate|predict|generate)(_|$)")
_DIRECTIVE = lazy_pattern(r"#(!|SBATCH|\||\s*(%%|-\*-|(noqa|type|fmt|ruff|pylint)\b(:|$)))")
_IMPORT = lazy_pattern(r"import\s|from\s+\S+\s+import\b")
_MAGIC = lazy_pattern(r"^([ \t]*)[%!].*", re.M)
_LONG_WORD_IN_QUOTES = lazy_pattern(r"""(["'])[^"'\s]{16,}\1""")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def in_notebook(subject: str) -> str:
    """`mnist: SUBJECT` in the kernel of mnist.ipynb, and elsewhere the subject alone."""
    subject = _cut(subject, _LONGEST_SUBJECT)
    path = PurePath(os.environ.get("JPY_SESSION_NAME", ""))
    if path.suffix != ".ipynb" or not notebook.has_display():
        return subject
    return f"{_cut(path.stem, _LONGEST_NOTEBOOK)}: {subject}"


def file_among(words: Iterable[object]) -> str | None:
    """The name of the first script that these words name, as in `python -u train.py`."""
    for word in words:
        if isinstance(word, str) and word.lower().endswith(_SCRIPTS) and os.path.isfile(word):
            return os.path.basename(word)
    return None


def subject_of(source: str) -> str:
    """What a cell does: its opening comment, its main call, or its first line of real work."""
    source = source[:_MOST_READ]
    lines = [line.strip() for line in source.split("\n")]
    statements = _statements(source)
    code = _main_call(statements) or _first_work(lines, statements)
    # Every user of a cluster sees its jobs' names, and such a word may be a key.
    return _opening_comment(lines) or _LONG_WORD_IN_QUOTES.sub(r"\1…\1", code)


def _cut(text: str, longest: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= longest else f"{text[: longest - 1]}…"


def _opening_comment(lines: list[str]) -> str | None:
    for line in filter(None, lines):
        if not line.startswith("#"):
            break
        if not _DIRECTIVE.match(line) and any(map(str.isalpha, line)):
            return line.strip("#-=* \t")
    return None


def _statements(source: str) -> list[ast.stmt]:
    """None of them if the text is not Python, or was cut in the middle of one."""
    with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the job gives them, at their own lines
        return ast.parse(_MAGIC.sub(r"\1pass", source)).body
    return []


def _calls_in(statements: list[ast.stmt]) -> Iterator[tuple[str, ast.Call]]:
    """The calls outside definitions, each with the last part of its function's name."""
    for statement in statements:
        for node in () if isinstance(statement, _DEFINITIONS) else ast.walk(statement):
            match node:
                case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
                    yield name, node


def _main_call(statements: list[ast.stmt]) -> str | None:
    """The first call that trains or the like, or else the last of the user's own functions."""
    calls = [(name, call) for name, call in _calls_in(statements) if "split" not in name]
    defined = {each.name for each in statements if isinstance(each, ast.FunctionDef)}
    by_verb = [call for name, call in calls if _VERBS.search(name)]
    own = [call for name, call in calls if name in defined or _is_notebooks_function(name)]
    with suppress(RecursionError):
        for call in by_verb + own[::-1]:
            if isinstance(call.func, ast.Attribute) and isinstance(call.func.value, ast.Call):
                # Of `SVC(kernel="rbf", C=10).fit(x)`, the first arguments would crowd out the verb.
                call.func.value.args, call.func.value.keywords = [], []
            return ast.unparse(call)
    return None


def _is_notebooks_function(name: str) -> bool:
    value = notebook.namespace().get(name)
    return type(value) is FunctionType and value.__module__ == "__main__"


def _first_work(lines: list[str], statements: list[ast.stmt]) -> str:
    """Imports and definitions name a cell only if it holds nothing else."""
    passed_over: set[int] = set()
    for each in statements:
        if isinstance(each, (ast.Import, ast.ImportFrom, *_DEFINITIONS)):
            passed_over.update(range(each.lineno, (each.end_lineno or each.lineno) + 1))
    code = {number: line for number, line in enumerate(lines, 1) if line and line[0] != "#"}
    work = [
        line
        for number, line in code.items()
        if number not in passed_over and not _IMPORT.match(line) and line[0] not in "%@"
    ]
    return next(iter(work or code.values()), "cell").removesuffix(":")
