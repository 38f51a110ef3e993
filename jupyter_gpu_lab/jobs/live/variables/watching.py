"""Follows the notebook's plain cells: what they may change, and what they read that is stale."""

import ast
import re
import warnings
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ....debug import suppress
from ....state.analysis.needs import analyse
from ....state.analysis.reads import names_read
from ....state.hardware.idioms import HINT
from ....state.live.settings import SEEDS
from ....state.live.table import Numbers
from ....state.settings import assignments
from ... import notebook
from .mirror import Mirror, listed

if TYPE_CHECKING:
    from ..workers import Workers

_SUBMIT = re.compile(r"\s*(?:%%(?:time|timeit|capture|prun)\b.*\n\s*)*%%submit\b(.*)\n?")
_IS_LIVE = re.compile(r"(?<!\S)--live\b", re.I)
_IS_LIVE_CALL = re.compile(r"run_cell_magic\(.*--live", re.S)
_ALLOC = re.compile(r"^([ \t]*)%alloc\b.*", re.M)
_ALLOC_PULL = re.compile(r"%alloc\s+pull\b|['\"]alloc['\"],\s*f?['\"]pull\b", re.I)
# These change variables that they do not name.
_REACHES_ALL = re.compile(r"\.pull\b|%jobs\s+(pull|wait)\b|\bgc\.get_")
_LONGEST_CELL = 100_000  # characters: a longer one is data

mirrors: list[Mirror] = []  # the present workers', after that of the last that ended
_running: str | None = None  # the plain cell
_has_exchanged = False  # that cell has itself run a live cell, or pulled
_unexplained = 0  # runs of code that were no cell, such as a widget's callback


def mirror_of(workers: "Workers") -> Mirror:
    """Asks the workers nothing."""
    global _running
    if mirrors and mirrors[-1].workers.id == workers.id:
        mirrors[-1].workers = workers
        return mirrors[-1]
    for earlier in mirrors:
        earlier.note_plain_code(None)  # we follow it no longer
    mirrors[:] = [*mirrors[-1:], Mirror(workers)]
    shell = notebook.shell()
    if shell and _before_cell not in shell.events.callbacks["pre_run_cell"]:
        shell.events.register("pre_execute", _before_any_code)
        shell.events.register("pre_run_cell", _before_cell)
        shell.events.register("post_run_cell", _after_cell)
        cell = (notebook.history() or [""])[-1]
        _running = None if _is_live(cell) else cell
    return mirrors[-1]


def note_live_cell() -> None:
    """Call it before each exchange. A plain cell may be making the call, as in a loop."""
    global _has_exchanged, _unexplained
    if _unexplained > 0 or not notebook.shell():
        mirrors[-1].note_plain_code(None)
    if _running is not None:
        _has_exchanged = True
        _note(_running)
    _unexplained = 0


def _is_live(cell: str) -> bool:
    return bool((magic := _SUBMIT.match(cell)) and _IS_LIVE.search(magic[1]))


def _before_any_code() -> None:
    global _unexplained
    _unexplained += 1


def _before_cell(info: Any) -> None:
    global _running, _has_exchanged, _unexplained
    _unexplained -= 1
    cell = info.raw_cell or ""
    _running, _has_exchanged = None if _is_live(cell) else cell, False
    if _running is not None:
        reads, holding = _note(cell)
        if reads and not _ALLOC_PULL.search(cell):
            with suppress(Exception):  # such as workers that are busy: it is a mere warning
                _tell(reads, holding)


def _after_cell(result: Any) -> None:
    global _running
    cell, _running = _running, None
    if cell is None:
        return
    certain: set[str] = set()
    if _has_exchanged:
        _note(cell)  # it may have gone on
    elif result and result.success and len(cell) <= _LONGEST_CELL:
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            certain = analyse(cell, notebook.as_python).certain
    with suppress(Exception):  # it looks into objects of any class, and is done again before a send
        for mirror in mirrors:
            mirror.note_rebinding(certain)


def _note(cell: str) -> tuple[set[str], dict[str, Numbers]]:
    """The names that it reads, and what each holds of the table. In doubt it may change all."""
    mirror = mirrors[-1]
    mirror.is_seeded_anew |= bool(SEEDS.search(cell))
    mirror.may_have_placed |= bool(HINT.search(cell))
    code = _ALLOC.sub(r"\1pass", cell)
    if magic := _SUBMIT.match(code):
        code = code[magic.end() :]
    if len(code) <= _LONGEST_CELL:
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            if _IS_LIVE_CALL.search(code):
                code = _without_live_cells(code)
            reads = names_read(code, notebook.as_python, mirror.namespace)
            needs = analyse(code, notebook.as_python)
            if needs.everything or _REACHES_ALL.search(code):
                mirror.note_plain_code(None)
            mirror.maybe_assigned |= needs.assigned | assignments.keys_in(mirror.namespace, [code])
            if code not in mirror.recent:
                mirror.recent.append(code)
            return reads, mirror.note_plain_code(reads)
    mirror.note_plain_code(None)
    return set(), {}


def _without_live_cells(code: str) -> str:
    """The text that a cell hands to `run_cell_magic` for the workers reads nothing here."""
    tree = ast.parse(notebook.as_python(code))
    for node in ast.walk(tree):
        match node:
            case ast.Call(args=[ast.Constant("submit"), ast.Constant(str(line)), ast.Constant()]):
                if _IS_LIVE.search(line):
                    node.args[2] = ast.Constant("")
    return ast.unparse(tree)


def _tell(reads: set[str], holding: dict[str, Numbers]) -> None:
    """Once for each name, until the next live cell. A rebound name is the user's own again."""
    mirror, namespace = mirrors[-1], mirrors[-1].namespace
    reads = {
        name for name in reads - mirror.judged if not isinstance(namespace.get(name), ModuleType)
    }
    stale = stale_in_ended(reads)
    if mirror.has_met and mirror.workers.is_known_free and mirror.workers.is_open():
        stale |= _stale_in_workers(mirror, reads, holding)
    mirror.judged |= reads
    if stale:
        notebook.warn(
            f"This cell reads {listed(stale)}, which the live workers have changed, and it is not "
            f"pulled yet. Use %%submit --live, or first run %alloc pull {listed(stale, ' ', 99)}"
        )


def _stale_in_workers(mirror: Mirror, reads: set[str], holding: dict[str, Numbers]) -> set[str]:
    """Also another name for what has changed, or something that holds it."""
    lacking = (reads & mirror.held) - mirror.namespace.keys() - mirror.deleted
    keys = reads & mirror.held & mirror.bound.keys()
    numbers = Numbers()
    for name in reads & holding.keys() - mirror.bound.keys():
        numbers.add(mirror.table.closure(holding[name]))
    theirs = mirror.changed_there(keys - mirror.newer, numbers)
    mirror.newer |= theirs.keys
    return lacking | (keys & mirror.newer) | mirror.holders_of(numbers & theirs.numbers)


def stale_in_ended(names: set[str]) -> set[str]:
    """Those of which workers that have ended stored a newer value, which has not been pulled."""
    stale: set[str] = set()
    for mirror in mirrors:
        lacking = (names & mirror.held) - mirror.namespace.keys()
        known = (names & mirror.bound.keys()) | lacking
        if mirror is not mirrors[-1]:
            known -= mirrors[-1].held
        if known and not mirror.workers.is_open() and (stored := mirror.stored()):
            stale |= known.intersection(stored["changed"]) - mirror.pulled_after_end
    return stale
