"""Notes what the table of runs needs of a submit. The job, which is queued by now, does not."""

import ast
import inspect
import linecache
import os
import sys
import threading
from collections.abc import Iterable
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from ...debug import suppress
from ...errors import GpulabError
from ...state import fields
from ...state.analysis.user_modules import is_own_path
from ...state.capture import Capture
from ...state.records import CALL, is_in_module
from ...state.settings import assignments
from ...store import runs
from ...store.runs import Submit
from .. import notebook
from ..stored import StoredJob
from . import commits

MAX_HELPERS_BYTES = 2**18
_CONFIG_MODULES = ("config", "cfg", "settings", "params", "hparams", "constants")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def record_run(job: StoredJob, captured: Capture | None, tags: list[str]) -> None:
    spec = job.spec
    if tags:
        from ..runs.labels import change_tags

        try:
            change_tags(job, tags)
        except GpulabError as error:
            notebook.warn(f"The job has no tags. {error}")
    if spec.kind in ("allocation", "live"):
        return
    top = commits.top_of(os.getcwd() if spec.ssh else spec.cwd)
    record = Submit(notebook=_notebook_path(), commit=top and commits.commit_of(top))
    if not (spec.image or spec.ssh):
        record["sites"] = [*filter(None, [spec.packages]), *runs.site_folders()]
        record["packages"] = runs.installed_in(record["sites"])
    if captured:
        with suppress(Exception):  # it looks at objects of any class, for the sake of a table
            record |= _inputs_of(captured)
        with suppress(Exception):
            record["helpers"] = _helpers(captured.needs.code)
    with suppress(OSError):
        runs.write(job.folder, runs.SUBMIT, record)
    if top and record["commit"]:  # git can take seconds on a shared disk, so nobody waits for it
        sent = [path for path, _ in captured.snapshot.values()] if captured else []
        threading.Thread(target=_mark_if_dirty, args=(job, record, top, sent)).start()


def _mark_if_dirty(job: StoredJob, record: Submit, top: str, sent: list[str]) -> None:
    if commits.has_changes(top, sent):
        record["commit"] = f"{record['commit']}{runs.DIRTY}"
        with suppress(OSError):
            runs.write(job.folder, runs.SUBMIT, record)


def _notebook_path() -> str | None:
    """As Jupyter's server or VS Code names it to the kernel, unless that is a notebook's job."""
    if os.environ.get("GPULAB_IN_PLACE"):
        from ...store.notebooks import own_task

        if own := own_task():
            return own[0].spec.argv[0]
    path = notebook.namespace().get("__vsc_ipynb_file__") or os.environ.get("JPY_SESSION_NAME")
    return path if type(path) is str and path.endswith(".ipynb") else None


def _inputs_of(captured: Capture) -> Submit:
    needs = captured.needs
    values = {key: each for key, each in captured.values.items() if type(each) is not ModuleType}
    if in_modules := set(filter(is_in_module, values)):
        assigned = assignments.keys_in(captured.namespace, captured.request.history)
        for key in in_modules - assigned:
            if not _is_a_setting(key, needs.words):
                del values[key]
    if call := values.pop(CALL, None):
        values |= _arguments_of(call)
    # One that the cell reads only after it may have assigned it is mostly left from an earlier run.
    reads = needs.required.keys() | ((needs.optional | values.keys()) - needs.assigned)
    record = Submit(reads=sorted(reads), assigns=sorted(needs.assigned & values.keys()))
    if values:
        from ...state.scalars.flattening import flatten

        record["inputs"] = flatten(values, captured.namespace, with_lists=True)
    return record


def _is_a_setting(key: str, words: set[str]) -> bool:
    """All the variables of the user's own packages are sent, and a large one has thousands."""
    module, _, path = key.partition(":")
    is_alone = "." not in module and not hasattr(sys.modules.get(module), "__path__")
    is_named = {module.rpartition(".")[2], *path.split(".")} <= words
    is_config = module.count(".") < 2 and module.rpartition(".")[2] in _CONFIG_MODULES
    return is_alone or is_named or is_config


def _arguments_of(call: fields.Call) -> dict[str, Any]:
    """By parameter. Any other kind of callable could run code when asked for its signature."""
    function = call[0].func if type(call[0]) is partial else call[0]
    if type(function) not in (FunctionType, MethodType):
        return {}
    arguments = fields.arguments_of(call)
    for name, parameter in inspect.signature(call[0]).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            arguments |= arguments.pop(name, {})
    return arguments


def _helpers(functions: Iterable[CodeType]) -> dict[str, str]:
    """The source of each function that goes with the job, or of the class that it is in."""
    lines: dict[str, set[int]] = {}
    for code in functions:
        lines.setdefault(code.co_filename, set()).add(code.co_firstlineno)
    found: dict[str, str] = {}
    room = MAX_HELPERS_BYTES
    for filename in filter(is_own_path, lines):
        for name, span, text in _definitions("".join(linecache.getlines(filename))):
            if any(line in span for line in lines[filename]) and len(text) <= room:
                found[name] = f"{found[name]}\n{text}" if name in found else text
                room -= len(text)
    return found


@lru_cache(256)
def _definitions(source: str) -> list[tuple[str, range, str]]:
    """The name, lines and text of each outermost definition, and of each simple statement."""
    try:
        todo: list[ast.AST] = [ast.parse(source)]
    except SyntaxError:
        todo = [ast.parse(source := notebook.as_python(source))]
    lines, found = source.split("\n"), []
    while todo:
        node = todo.pop()
        if isinstance(node, _DEFINITIONS):
            name, first = node.name, min(each.lineno for each in [node, *node.decorator_list])
        elif isinstance(node, ast.Assign | ast.Expr):
            name = ast.unparse(node.targets[0]) if isinstance(node, ast.Assign) else "lambda"
            first = node.lineno
        else:
            todo += reversed(list(ast.iter_child_nodes(node)))
            continue
        last = node.end_lineno or first
        found.append((name, range(first, last + 1), "\n".join(lines[first - 1 : last])))
    return found
