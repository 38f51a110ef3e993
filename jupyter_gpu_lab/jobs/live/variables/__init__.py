"""The kernel's side of the live workers' variables. `runner.live.variables` is the other."""

from typing import TYPE_CHECKING, Any

from ....debug import suppress
from ....state.analysis.variables import display_name
from ....state.live.table import Numbers
from ....state.settings import transfer
from ...submission.work import Work
from .. import finding
from . import pulling, watching
from .sending import Sender

if TYPE_CHECKING:
    from ..workers import Workers

Message = dict[str, Any]

_sender: Sender | None = None


def before_cell(workers: "Workers", work: Work) -> Message:
    """Send what the cell needs. Returns what goes with the cell itself. Raises on a conflict."""
    global _sender
    assert work.needs
    mirror = watching.mirror_of(workers)
    mirror.meet()
    watching.note_live_cell()
    if _sender is None or _sender.mirror is not mirror:
        _sender = Sender(mirror)
    assigned, certain = sorted(work.needs.assigned), sorted(work.needs.certain)
    imports = sorted(work.needs.imports)
    cell_files = _sender.send_for(work)
    mirror.note_cell(work.source)
    return mirror.message(
        source=work.source,
        certain=certain,
        imports=imports,
        assigned=assigned,
        cell_files=cell_files,
    )


def after_cell(workers: "Workers", sent: Message, replies: list[Message | None]) -> None:
    """A rank with no reply may have assigned all that the cell can."""
    mirror = watching.mirror_of(workers)
    if all(replies):
        mirror.note_delivered(sent)
    for reply in replies:
        mirror.note_assigned(reply["assigned"] if reply else sent["assigned"])
    for reply in filter(None, replies):
        mirror.modules.update(reply["modules"])
        if reply["deleted"]:
            mirror.note_deleted(reply["deleted"])
        mirror.note_garbage(Numbers.from_json(reply["garbage"]))
        if reply["has_drawn"]:
            # Or the notebook's next draws would repeat the workers'.
            mirror.settings |= transfer.branch_generators(reply["has_drawn"])


def pull(names: list[str], force: bool) -> None:
    """`%alloc pull`. With no names, all that the workers have made or changed."""
    names = [name for word in names for name in word.replace(",", " ").split()]
    pulling.pull(finding.current(), names, force)


def newer_names() -> list[str]:
    """Those that the notebook lacks, or has an older value of. Empty if that cannot be had."""
    with suppress(Exception):
        if workers := finding.current():
            mirror = watching.mirror_of(workers)
            return sorted(map(display_name, pulling.newer_in(mirror) - mirror.modules))
    return []
