"""`%%everywhere`, and `%everywhere`.

IPython runs the body as it runs any cell, so that top-level await, other magics, tracebacks and the
last value all behave as usual. For that the magic's line is taken off before IPython sees it, and
the work is done in its events before and after the cell.
"""

import re
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from jupyter_gpu_lab.debug import note_swallowed
from jupyter_gpu_lab.errors import OptionError
from jupyter_gpu_lab.jobs import notebook
from jupyter_gpu_lab.jobs.everywhere import MAGIC, cells_of, start_keeping
from jupyter_gpu_lab.magics.help import has_help, show_usage

if TYPE_CHECKING:
    from jupyter_gpu_lab.state.everywhere.cells import Cell, Cells, Run

_JOB_MAGICS = re.compile(r"run_(?:line|cell)_magic\('(submit|alloc|jobs|everywhere)'")
_NO_LONGER = "Jobs no longer run the %%everywhere cell"


class Watcher:
    """Follows a shell's cells. A cell may run others, as `%run` and `%%capture` do."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._running: list[_Recording | None] = []  # innermost last

    def install(self) -> None:
        self._shell.input_transformers_cleanup.append(self.take_off_line)
        self._shell.events.register("pre_run_cell", self.before_cell)
        self._shell.events.register("post_run_cell", self.after_cell)

    def take_off_line(self, lines: list[str]) -> list[str]:
        """Leaves it to the magic if there is an error to give, or another magic is running."""
        if not lines or not lines[0].startswith("%%everywhere"):
            return lines
        if self._running or (body := self._body_of("".join(lines))) is None:
            return [*lines, "\n"] if len(lines) == 1 else lines  # IPython refuses an empty body
        rest = body.splitlines(keepends=True)
        if body.lstrip().startswith("%%"):
            return self._shell.input_transformer_manager.transform_cell(body).splitlines(True)
        return ["\n", *_dedented(rest)]

    # So a console, which asks whether a cell is complete, still sees a cell magic.
    take_off_line.has_side_effects = True  # type: ignore[attr-defined]

    def _body_of(self, text: str) -> str | None:
        """None unless it is such a cell, and a sound one."""
        magic = MAGIC.match(text)
        if magic is None or _fault_in(self._shell, magic[1] or "", text[magic.end() :]):
            return None
        return text[magic.end() :]

    def before_cell(self, info: Any) -> None:
        is_outermost, text = not self._running, info.raw_cell
        self._running.append(None)
        cell_id = getattr(info, "cell_id", None)
        if is_outermost and (cells := cells_of(self._shell)):
            _drop_removed(self._shell, cells, text, cell_id)
        if is_outermost and (body := self._body_of(text)) is not None:
            self._running[-1] = _Recording.start(self._shell, body, cell_id)

    def after_cell(self, result: Any) -> None:
        """No event comes before a blank cell, nor came before the one that loaded this code."""
        if result is not None and not result.info.raw_cell.strip():
            return
        recording = self._running.pop() if self._running else None
        if recording:
            recording.stop(has_succeeded=result is not None and result.success)
        elif cells := cells_of(self._shell):
            cells.catch_up()


def _dedented(lines: list[str]) -> list[str]:
    from IPython.core.inputtransformer2 import leading_empty_lines, leading_indent

    kept = leading_empty_lines(lines)
    return [*lines[: len(lines) - len(kept)], *leading_indent(kept)]


class _Recording:
    def __init__(self, run: "Run", blocks: ExitStack) -> None:
        self._run, self._blocks = run, blocks

    @classmethod
    def start(cls, shell: Any, body: str, cell_id: str | None) -> "_Recording | None":
        from jupyter_gpu_lab.state import setup
        from jupyter_gpu_lab.state.analysis.needs import analyse
        from jupyter_gpu_lab.state.everywhere.cells import Code, Run

        try:
            python = shell.transform_cell(body)
            code = Code(body, python, analyse(body, shell.transform_cell), cell_id)
        except SyntaxError:  # which IPython is about to show
            return None
        run, blocks = Run(start_keeping(shell), code), ExitStack()
        blocks.enter_context(setup.repeated(shell.user_ns, python))
        return cls(run, blocks)

    def stop(self, has_succeeded: bool) -> None:
        run, old = self._run, self._run.old
        self._blocks.close()
        if not has_succeeded:
            run.abandon()
            instead = " They run its earlier version." if old else ""
            notebook.warn(f"This cell failed, so jobs will not run it.{instead}")
            return
        cell = run.finish()
        if old and not (run.code.cell_id or old.code.is_like(run.code.source)):
            notebook.say(f"This replaces the %%everywhere cell {old.title}.")
        for name, fault in cell.inputs.unsendable.items():
            notebook.warn(
                f"A job cannot run this cell, as {name!r} cannot be sent ({fault}): "
                "put %%everywhere on the cell that makes it, and run both again."
            )


def _fault_in(shell: Any, line: str, body: str) -> str | None:
    from jupyter_gpu_lab.jobs.submission.work import MAX_CELL_BYTES
    from jupyter_gpu_lab.resources import format_size
    from jupyter_gpu_lab.state.everywhere.cells import MAX_CELLS

    if words := line.partition("#")[0].split():
        return f"%%everywhere takes no options, such as {words[0]!r}. Put the code under its line."
    if not body.strip():
        return "The cell is empty. Put the code to run under the %%everywhere line."
    if len(body) > MAX_CELL_BYTES:
        return f"The cell is over {format_size(MAX_CELL_BYTES)}. Keep data in a file."
    if MAGIC.match(body):
        return "The cell has two %%everywhere lines. Remove one."
    try:
        magic = _JOB_MAGICS.search(shell.input_transformer_manager.transform_cell(body))
    except SyntaxError as error:
        note_swallowed(error)
        magic = None
    if magic:
        return f"Every job would repeat this cell's %{magic[1]}. Put that in a cell of its own."
    cells = cells_of(shell)
    if cells and len(cells.all) >= MAX_CELLS and not cells.same_as(body, _cell_id(shell)):
        return f"There are {MAX_CELLS} such cells already. Drop some with %everywhere rm."
    return None


def _request_metadata(shell: Any) -> dict[str, Any]:
    return (getattr(shell, "parent_header", None) or {}).get("metadata") or {}


def _cell_id(shell: Any) -> str | None:
    return _request_metadata(shell).get("cellId")


def _drop_removed(shell: Any, cells: "Cells", text: str, cell_id: str | None) -> None:
    """Those that JupyterLab says were deleted, and this one if it has lost its line."""
    deleted = _request_metadata(shell).get("deletedCells") or ()
    for cell in [each for each in cells.all if each.code.cell_id in deleted]:
        _drop(cells, cell)
    same = None if MAGIC.match(text) else cells.same_as(text, cell_id)
    if same and (same.code.cell_id == cell_id or not (cell_id and same.code.cell_id)):
        _drop(cells, same)


def _drop(cells: "Cells", cell: "Cell") -> None:
    cells.drop(cell)
    notebook.say(f"{_NO_LONGER} {cell.title}.")


def run_cell(shell: Any, line: str, body: str) -> None:
    """For a cell whose line was not taken off."""
    if has_help(line.split()):
        show_usage(shell, "everywhere")
        return
    if fault := _fault_in(shell, line, body):
        raise OptionError(fault)
    recording = _Recording.start(shell, body, _cell_id(shell))
    result = shell.run_cell(body)
    if recording:
        recording.stop(result.success)
    if not result.success:
        error = result.error_before_exec or result.error_in_exec
        vars(error)["_render_traceback_"] = list  # the inner run has shown it
        raise error


def manage(shell: Any, line: str) -> None:
    """List the cells, or drop some."""
    verb, *numbers = line.partition("#")[0].replace(",", " ").lower().split() or [""]
    if has_help([verb, *numbers]):
        show_usage(shell, "everywhere")
        return
    if verb not in ("", "rm"):
        raise OptionError(
            f"%everywhere has no {verb!r}. To mark a cell, start it with %%everywhere."
        )
    if (cells := cells_of(shell)) is None:
        notebook.say("No cell has run with %%everywhere.")
        return
    numbered = {str(number): cell for number, cell in enumerate(cells.all, 1)}
    listing = "\n".join(f"{number}  {cell.title}" for number, cell in numbered.items())
    if not verb:
        notebook.say(listing)
        return
    if numbers == ["--all"] or (not numbers and len(numbered) == 1):
        numbers = list(numbered)
    if not numbers or not set(numbers) <= numbered.keys():
        raise OptionError(f"Give %everywhere rm one of these numbers, or --all:\n{listing}")
    for number in dict.fromkeys(numbers):
        _drop(cells, numbered[number])
