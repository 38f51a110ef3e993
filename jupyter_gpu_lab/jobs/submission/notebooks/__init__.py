"""A whole notebook as a job: `%submit analysis.ipynb --set lr=0.1`."""

import json
import os
from typing import TYPE_CHECKING, Any

from ....debug import suppress
from ....errors import OptionError
from ....state.analysis import user_modules
from ....store.notebooks import FORMAT, RUNNING, Plan, code_cells
from ...options.request import Options
from ..work import Recipe, Work
from . import fitting, reading
from .parameters import Parameters

if TYPE_CHECKING:
    from ..resolving import Resolved


def is_running(path: str) -> bool:
    """Whether this process is part of that notebook's own job."""
    return os.path.realpath(os.path.expanduser(path)) in os.environ.get(RUNNING, "").split("\n")


def notebook_work(options: Options) -> Work:
    """Reads the file now, so that the job sees no later edit."""
    typed, *others = options.command
    if others:
        example = others[0] if "=" in others[0] else "NAME=VALUE"
        raise OptionError(
            f"{others[0]!r} is not an option. A notebook's parameter is given as --set {example}."
        )
    if is_running(typed):
        raise OptionError(f"{typed} is the notebook that is running, and cannot submit itself.")
    path = os.path.abspath(os.path.expanduser(typed))
    document = reading.read_notebook(path)
    cells = code_cells(document)
    recipe = Recipe(Options(), "ranks", on_sent=lambda: None, cwd=os.path.dirname(path))
    return Work(
        "notebook",
        os.path.basename(path),
        options,
        source="\n\n".join(f"# %%\n{cell.source}" for cell in cells),
        argv=[path],
        recipe=recipe,
        document=document,
    )


def plan_notebook(work: Work, resolved: "Resolved") -> tuple[user_modules.Snapshot, dict[str, Any]]:
    """The notebook with its plan and its own modules, and its parameters as a table shows them.

    Adds to `resolved.remarks` what the user may not expect.
    """
    path, document, options = work.argv[0], work.document, resolved.options
    if resolved.resources.ranks > 1:
        raise OptionError(
            "A notebook runs in one kernel, on one node. Give the job its GPUs, and put "
            "--nproc-per-node or --nodes on the %%submit cells that need ranks."
        )
    has_image = (options.image or "none").lower() != "none"
    is_elsewhere = has_image or resolved.backend not in ("local", "slurm")
    kernel = reading.kernel_for(document, work.name, is_elsewhere, resolved.remarks)
    is_python = reading.is_python(document)
    reads = reading.free_names(document, work.name, is_strict=not kernel) if is_python else []
    parameters = Parameters(document, work.name, is_python)
    fixed = parameters.fixed(options.set)
    targets, points = parameters.swept(resolved.points or [])
    resolved.remarks.extend(parameters.remarks() + fitting.remarks_on(document, resolved))
    document.metadata["gpulab"] = Plan(
        format=FORMAT,
        kernel=kernel,
        fixed=fixed,
        targets=targets,
        points=points,
        reads=reads,
        image=options.image if has_image else None,
        pip=options.pip,
    )
    snapshot: user_modules.Snapshot = {}
    if is_python and not kernel:  # another Python would find other modules by these names
        with suppress(UnicodeError):
            imported = user_modules.imports_in(work.source.encode())
            snapshot = user_modules.take_snapshot(imported, [os.path.dirname(path)])
            resolved.remarks.extend(user_modules.on_files_left_out())
    if resolved.search:
        from ..metric import check_named

        check_named(options, [work.source.encode(), *(data for _, data in snapshot.values())])
    return snapshot | {"__main__": (path, json.dumps(document).encode())}, parameters.shown
