"""What --dry-run shows."""

from ...resources import format_size
from ...state.hardware.remarks import on_dependencies
from ...state.records import is_variable
from ...store.records import TEMPLATE_SCRIPT, Spec
from ..queueing import place, script_for
from .inputs import Captured
from .resolving import Resolved
from .room import room_warnings
from .work import Work


def describe(work: Work, resolved: Resolved, spec: Spec, inputs: Captured) -> str:
    """The script, what would be sent, and the remarks that a submit would make."""
    folder, settings = resolved.home.folder("JOB"), resolved.settings
    lines = [script_for(folder, place(folder, spec, settings, resolved.options.queue), settings)]
    if spec.files:
        lines += ["Would run:", spec.files[TEMPLATE_SCRIPT]]
    values = spec.variables | inputs.parameters
    lines += [f"{name} = {value!r}" for name, value in values.items() if not name.startswith("_")]
    if inputs.cells:
        lines += inputs.cells.listing()
    if inputs.capture:
        lines.append(f"Would send {format_size(inputs.size)}:")
        for key, value in inputs.capture.values.items():
            if is_variable(key):
                lines.append(f"  {key.replace(':', '.')} ({type(value).__name__})")
    lines += [f"Would snapshot {path}" for path, _ in inputs.snapshot.values()]
    if resolved.search:
        lines.append(resolved.search.describe())
    elif resolved.points:
        lines.append(f"Would run {len(resolved.points):,} tasks.")
    lines += resolved.remarks + work.remarks + inputs.remarks
    lines += on_dependencies(inputs.plan)
    lines += room_warnings(resolved.home.path, inputs.size, len(spec.tasks))
    return "\n".join(lines)
