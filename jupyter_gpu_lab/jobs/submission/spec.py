"""The second step of a submit: the record of what to run, with what, and where."""

import os
import sys
import time
from dataclasses import replace

from ...errors import GpulabError, OptionError
from ...schedulers import launchers
from ...schedulers.choice import backend_named
from ...store.records import Spec
from ..options.sweeps import for_display
from .resolving import Resolved
from .software import Software, prepare_software
from .work import Work


def build_spec(work: Work, resolved: Resolved) -> tuple[Spec, Software]:
    """The spec, which lacks only its inputs, and the software that it names.

    What is quick to refuse comes first, since an image or packages can take minutes to fetch.
    """
    spec = _spec_of(work, resolved)
    if resolved.search:
        spec = resolved.search.added_to(spec)
    launchers.check(spec)
    if spec.ssh:
        from .elsewhere import placed_on_host

        return placed_on_host(spec, work, resolved)
    backend_named(spec.backend, resolved.settings).directives(spec)  # refuses what no script holds
    software = prepare_software(spec, resolved.options, resolved.settings)
    chdir = work.recipe.cwd if work.recipe else None
    if chdir and not os.path.isdir(chdir):
        raise OptionError(f"The batch file's --chdir, {chdir}, does not exist.")
    spec = replace(
        spec,
        cwd=chdir or spec.cwd,
        python=software.python,
        image=software.image,
        runtime=software.runtime,
        packages=software.packages,
    )
    return spec, software


def _spec_of(work: Work, resolved: Resolved) -> Spec:
    options, recipe = resolved.options, work.recipe
    is_allocation = work.kind == "allocation"
    launcher = recipe.launcher if recipe else "ranks"
    has_ranks = resolved.resources.ranks > 1 or options.nproc_per_node is not None
    return Spec(
        kind=work.kind,
        name=options.job_name or work.name,
        backend=resolved.backend,
        resources=resolved.resources,
        site=resolved.site,
        cwd=_working_directory(),
        python=sys.executable,
        created=time.time(),
        source=work.source,
        argv=work.argv,
        files=work.files,
        outputs=options.outputs or None,
        env=dict(options.env),
        modules=options.module,
        sweep=list(map(for_display, resolved.points)) if resolved.points else None,
        max_parallel=options.max_parallel,
        after=resolved.parent.id if resolved.parent else None,
        requeue=0 if is_allocation else options.requeue or 0,
        distributed=has_ranks and not is_allocation and launcher not in ("once", "sbatch"),
        idle_seconds=resolved.settings.allocation_idle_minutes * 60 if is_allocation else None,
        tensorboard=log_folder(options.tensorboard),
        launcher=launcher,
        template=recipe.record if recipe else None,
        variables=recipe.variables if recipe else {},
    )


def log_folder(given: str | None) -> str | None:
    """None stays no folder, and "" one inside the job's own."""
    return os.path.abspath(os.path.expanduser(given)) if given else given


def _working_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise GpulabError("The working directory has been deleted. Change to another.") from None
