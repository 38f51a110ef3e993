"""Reads a notebook's file, and refuses one that could not run."""

import json
import keyword
import os
import re
import sys
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import nbformat

from ....errors import OptionError, suggest
from ....resources import format_size
from ....state.analysis.needs import analyse
from ....store.files import names_in
from ....store.notebooks import code_cells, tags_of
from ... import notebook
from ..work import MAX_CELL_BYTES

MAX_BYTES = 256 * 2**20
SUBMIT_LINE = re.compile(r"\s*%%submit\b(.*)\n?")
_MAY_BE_MAGIC = re.compile(r"\s*(\w+) [^\n]*\s*")  # IPython takes `pip install x` with no %


def read_notebook(path: str) -> Any:
    """In the present version of the format, with no outputs."""
    name, data = os.path.basename(path), _contents(path)
    try:
        text = data.decode(json.detect_encoding(data))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of cells with no id, which it mends
            document = nbformat.convert(nbformat.reader.reads(text), 4)
            _clear(document)
            _, document = nbformat.validator.normalize(document, relax_add_props=True)
            nbformat.validate(document, relax_add_props=True)
    except Exception as error:  # nbformat raises whatever a wrong type leads to
        raise OptionError(f"{name} is not a valid notebook: {_fault_in(data, error)}") from None
    cells = code_cells(document)
    if not cells:
        raise OptionError(f"{name} has no code to run. If it has on your screen, save it first.")
    if sum(len(cell.source) for cell in cells) > MAX_CELL_BYTES:
        limit = format_size(MAX_CELL_BYTES)
        raise OptionError(f"The code in {name} is over {limit}. Keep data in a file.")
    return document


def _contents(path: str) -> bytes:
    folder, name = os.path.split(path)
    if not os.path.isfile(path):
        near = suggest(name, names_in(Path(folder))) if os.path.isdir(folder) else ""
        raise OptionError(f"There is no notebook {name!r} in {folder}.{near}")
    try:
        if os.path.getsize(path) > MAX_BYTES:
            raise OptionError(f"{name} is over {format_size(MAX_BYTES)}. Clear its outputs.")
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise OptionError(f"Cannot read {path}: {error.strerror}.") from None


def _clear(document: Any) -> None:
    """Of what an earlier run left, which must not pass for this one's."""
    for key in ("widgets", "papermill", "gpulab"):
        document.metadata.pop(key, None)
    document.nbformat_minor = max(document.nbformat_minor, 5)
    for cell in document.cells:
        if cell.cell_type == "code":
            cell.update(outputs=[], execution_count=None)
            cell.metadata.pop("execution", None)


def _fault_in(data: bytes, error: Exception) -> str:
    if not data.strip():
        return "the file is empty. Save it again from Jupyter."
    if re.search(rb"^<{7} ", data, re.M):
        return "it holds git's conflict markers. Finish the merge."
    if data.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer. Run `git lfs pull`."
    cause = error.__cause__ or error
    if isinstance(cause, json.JSONDecodeError):
        words = f"its JSON breaks at line {cause.lineno} ({cause.msg})"
    elif isinstance(error, AttributeError | KeyError | TypeError | AssertionError):
        words = "it is JSON, but not in a notebook's form"
    else:
        words = str(getattr(error, "message", error)).partition("\n")[0]
        words = words if len(words) < 160 else f"{words[:100]} … {words[-55:]}"
    return f"{words.rstrip('.')}. Open it in Jupyter and save it, or restore an earlier copy."


def is_python(document: Any) -> bool:
    named = document.metadata.get("kernelspec", {}).get("language")
    language = named or document.metadata.get("language_info", {}).get("name") or "python"
    return "python" in str(language).lower()


def kernel_for(
    document: Any, name: str, is_elsewhere: bool, remarks: list[str]
) -> dict[str, Any] | None:
    """The spec of the installed kernel that it names. None for the job's own Python.

    This machine's kernels are of no use `elsewhere`: in an image, or on a host of `--ssh`.
    """
    from jupyter_client.kernelspec import KernelSpecManager, NoSuchKernel

    wanted = document.metadata.get("kernelspec", {}).get("name") or "python3"
    if not (is_elsewhere and is_python(document)):
        try:
            spec = KernelSpecManager().get_kernel_spec(wanted)
            if not _is_this_python(spec):
                return {**spec.to_dict(), "resource_dir": spec.resource_dir}
        except (NoSuchKernel, ValueError):
            if not is_python(document):
                raise OptionError(
                    f"{name} needs the kernel {wanted!r}, which is not installed here. "
                    "`jupyter kernelspec list` shows those that are."
                ) from None
            remarks.append(f"The kernel {wanted!r} is not installed, so {sys.executable} runs it.")
    if not find_spec("ipykernel"):
        raise OptionError(f"A notebook's job needs ipykernel. Install it for {sys.executable}.")
    return None


def _is_this_python(spec: Any) -> bool:
    """Jupyter takes a bare `python` for its own."""
    program, *arguments = spec.argv or [""]
    is_ours = program in ("python", "python3", f"python3.{sys.version_info.minor}")
    is_ours |= os.path.dirname(program) == os.path.dirname(sys.executable)
    usual = {"-Xfrozen_modules=off", "-m", "ipykernel_launcher", "-f", "{connection_file}"}
    return is_ours and not spec.env and set(arguments) <= usual


def code_of(cell: Any) -> str:
    """Without a `%%submit` line."""
    line = SUBMIT_LINE.match(cell.source)
    return "\n" * line[0].count("\n") + cell.source[line.end() :] if line else cell.source


def free_names(document: Any, name: str, is_strict: bool) -> list[str]:
    """Those that it reads before it assigns them. If strict, a syntax error is refused."""
    free: set[str] = set()
    assigned: set[str] = set()
    for number, cell in enumerate(code_cells(document), 1):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # the job gives them
                needs = analyse(code_of(cell), notebook.as_python)
        except (SyntaxError, ValueError) as error:
            if is_strict and not _may_be_meant(cell):
                raise OptionError(_on_syntax(error, number, name)) from None
            continue
        free |= {*needs.required, *needs.optional} - assigned
        assigned |= needs.certain
    return sorted(free)


def _may_be_meant(cell: Any) -> bool:
    magic = _MAY_BE_MAGIC.fullmatch(cell.source)
    is_magic = magic and not keyword.iskeyword(magic[1]) and not re.search(r" =|\(", cell.source)
    is_templates = re.match(r"\s*%%submit\b.*--template", cell.source)  # which may be bash or CUDA
    return bool(is_magic or is_templates) or "raises-exception" in tags_of(cell)


def _on_syntax(error: Exception, number: int, name: str) -> str:
    line = (getattr(error, "text", None) or "").strip()[:80]
    return (
        f"Code cell {number} of {name} is not valid Python: {getattr(error, 'msg', error)}"
        f"{f', in `{line}`' if line else ''}. Fix it, and save the notebook."
    )
